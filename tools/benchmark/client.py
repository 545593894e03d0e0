"""The processes that benchmarks run in, and their subscriber, which has no torch."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from a2of_stream.transport.subscriber import Subscriber


def fresh_process() -> ProcessPoolExecutor:
    """So that a peak of memory is one measurement's own."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def seconds_per_pair(endpoint: str) -> float:
    """From the first captured frame to the last."""
    arrivals_s = [time.perf_counter() for frame in Subscriber(endpoint, timeout_s=600) if not frame.interpolated]
    return (arrivals_s[-1] - arrivals_s[0]) / (len(arrivals_s) - 1)
