"""The command line itself: the live delay as a subscriber sees it, and replay's time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from a2of_stream.errors import ProductError
from a2of_stream.records import FrameFormat
from a2of_stream.stream.subscriber import Subscriber

WARM_UP_US = 1_000_000
Row = dict[str, Any]


def measure_live(
    assignments: Sequence[str], formats: Sequence[FrameFormat], factors: Sequence[int], seconds: float
) -> Iterator[Row]:
    """The delay runs from a pair's second frame being taken to its arrival, after the pair's new frames."""
    for frame_format in formats:
        for factor in factors:
            with tempfile.TemporaryDirectory() as folder:
                endpoint, fps = f"ipc://{folder}/stream", 25 if frame_format.channels == 1 else 30
                keys = {"output.endpoint": endpoint, "factor": factor, "camera.fps": fps}
                keys |= {"camera.width": frame_format.width, "camera.height": frame_format.height}
                keys |= {"camera.colour": frame_format.channels == 3}
                settings = [*assignments, *(f"{key}={value}" for key, value in keys.items())]
                with Subscriber(endpoint, timeout_s=1800) as subscriber:
                    duration = str(seconds + WARM_UP_US / 1e6)
                    process = _start(["run", "--config", "simulator.yaml", "--duration", duration], settings)
                    frames = [(f.t_us, f.interpolated, time.time_ns() // 1000 - f.unix_us) for f in subscriber]
                peak_mb = _finish(process)
            t_us, is_new, delay_us = np.array([frame for frame in frames if frame[0] >= frames[0][0] + WARM_UP_US]).T
            p50_us, p99_us = np.percentile(delay_us[is_new == 0], [50, 99])
            yield {
                "size": str(frame_format),
                "camera frames/s": fps,
                "factor": factor,
                "new frames/s": round(is_new.sum() / np.ptp(t_us) * 1e6, 1),
                "of those asked for": f"{is_new.sum() / max(1, (len(t_us) - is_new.sum() - 1) * (factor - 1)):.0%}",
                "p50 ms": round(p50_us / 1e3, 1),
                "p99 ms": round(p99_us / 1e3, 1),
                "peak MB": peak_mb,
            }


def measure_replay(assignments: Sequence[str], seconds: float) -> Iterator[Row]:
    """The simulated camera into a video, for one length and for ten times that."""
    for length_s in (0.1, seconds, 10 * seconds):  # the first builds the engine
        with tempfile.TemporaryDirectory() as folder:
            started_s = time.perf_counter()
            arguments = ["demo", "--output", f"{folder}/out.mp4", "--duration", str(length_s)]
            peak_mb = _finish(_start(arguments, assignments))
        if length_s >= seconds:
            yield {
                "seconds filmed": length_s,
                "seconds taken": round(time.perf_counter() - started_s, 1),
                "peak MB": peak_mb,
            }


def _start(arguments: list[str], assignments: Sequence[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "a2of_stream", *arguments, *(f"--set={item}" for item in assignments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _finish(process: subprocess.Popen[bytes]) -> int:
    """Its peak memory, in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise ProductError(f"this failed: {process.args!r}")
    return usage.ru_maxrss >> 10
