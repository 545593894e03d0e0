"""The `run` command as a subscriber sees it."""

import itertools
import os
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from a2of_stream.packets import FrameFormat, Status
from a2of_stream.recordings import open_recording
from a2of_stream.transport.subscriber import Subscriber
from tools.benchmark.commands import peak_mb_at_end, start_command
from tools.benchmark.workload import simulator

WARM_UP_US = 1_000_000
STAGES = ("capture", "pairing", "engine", "publish")  # as the status has them


def _close_after(process: "subprocess.Popen[bytes]", subscribers: Sequence[Subscriber]) -> None:
    """A pipeline that fails to start sends nothing, not even its end."""
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    for subscriber in subscribers:
        subscriber.close()


class Camera(NamedTuple):
    name: str
    frame_format: FrameFormat | None
    preset: str
    keys: dict[str, Any]


def cameras(formats: Sequence[FrameFormat], scenes: Sequence[str], recordings: Sequence[str] = ()) -> list[Camera]:
    """Recordings loop at their own pace."""
    played = [
        Camera(Path(x).name, open_recording(x).frame_format, "recording.yaml", {"path": x, "loop": True})
        for x in recordings
    ]
    return played + [
        Camera(f"simulator, {scene}", size, "simulator.yaml", simulator(size, scene).model_dump(exclude_unset=True))
        for size, scene in itertools.product(formats, scenes)
    ]


class Arrival(NamedTuple):
    unix_us: int  # of the frame's instant
    arrived_us: int
    method: str


class Watched(NamedTuple):
    arrivals: list[list[Arrival]]  # for each subscriber, after the warm-up
    statuses: list[Status]
    peak_mb: int


def watch(assignments: Sequence[str], camera: Camera, seconds: float, predicted: Sequence[bool]) -> Watched:
    """With a subscriber for each of `predicted`."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        endpoint, statuses = f"ipc://{folder}/stream", list[Status]()
        keys = (f"camera.{key}={value}" for key, value in camera.keys.items())
        settings = [*assignments, f"output.endpoint={endpoint}", *keys]
        subscribers = [stack.enter_context(Subscriber(endpoint, predicted=each)) for each in predicted]
        duration = str(seconds + WARM_UP_US / 1e6)
        process = start_command(["run", "--config", camera.preset, "--duration", duration], settings, quiet=False)
        threading.Thread(target=_close_after, args=[process, subscribers], daemon=True).start()

        def read(subscriber: Subscriber) -> list[Arrival]:
            arrivals = []
            for frame in subscriber:
                arrivals.append(Arrival(frame.unix_us, time.time_ns() // 1000, frame.method))
                if subscriber.status and (not statuses or subscriber.status is not statuses[-1]):
                    statuses.append(subscriber.status)
            return [x for x in arrivals if x.unix_us >= arrivals[-1].unix_us - seconds * 1e6]

        with ThreadPoolExecutor() as threads:
            return Watched(
                list(threads.map(read, subscribers)), statuses[-round(seconds) - 1 :], peak_mb_at_end(process)
            )


def measure(
    assignments: Sequence[str], sources: Sequence[Camera], factors: Sequence[int], seconds: float
) -> Iterator[dict[str, Any]]:
    """The latency runs from a pair's second frame being taken to its arrival, after the pair's new frames."""
    for camera, factor in itertools.product(sources, factors):
        (arrivals,), statuses, peak_mb = watch([*assignments, f"factor={factor}"], camera, seconds, [False])
        captured = [x for x in arrivals if x.method == "captured"]
        new = Counter(x.method for x in arrivals[arrivals.index(captured[0]) :] if x.method != "captured")
        p50_us, p99_us = np.percentile([x.arrived_us - x.unix_us for x in captured], [50, 99])
        yield {
            "camera": camera.name,
            "size": str(camera.frame_format),
            "factor": factor,
            "new frames/s": round(new.total() / (captured[-1].unix_us - captured[0].unix_us) * 1e6, 1),
            "shed": statuses[-1]["losses"].get("new frames shed", 0),
            "by the network": f"{new['network'] / max(new.total(), 1):.0%}",
            "p50 ms": round(p50_us / 1e3, 1),
            "p99 ms": round(p99_us / 1e3, 1),
            **{f"{stage} ms": round(median(x["delays_ms"][stage] for x in statuses), 1) for stage in STAGES},
            "peak MB": peak_mb,
        }
