"""The `run` command as a subscriber sees it."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import Any

import numpy as np

from a2of_stream.packets import FrameFormat
from a2of_stream.transport.subscriber import Subscriber
from tools.benchmark.commands import peak_mb_at_end, start_command

WARM_UP_US = 1_000_000
STAGES = ("capture", "pairing", "engine", "publish")  # as the status has them


def _close_after(process: "subprocess.Popen[bytes]", subscriber: Subscriber) -> None:
    """A pipeline that fails to start sends nothing, not even its end."""
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    subscriber.close()


def measure(
    assignments: Sequence[str], formats: Sequence[FrameFormat], factors: Sequence[int], seconds: float
) -> Iterator[dict[str, Any]]:
    """The latency runs from a pair's second frame being taken to its arrival, after the pair's new frames."""
    for frame_format in formats:
        for factor in factors:
            with tempfile.TemporaryDirectory() as folder:
                endpoint, fps = f"ipc://{folder}/stream", 25 if frame_format.channels == 1 else 30
                keys = {"output.endpoint": endpoint, "factor": factor, "camera.fps": fps}
                keys |= {"camera.width": frame_format.width, "camera.height": frame_format.height}
                keys |= {"camera.colour": frame_format.channels == 3}
                settings = [*assignments, *(f"{key}={value}" for key, value in keys.items())]
                with Subscriber(endpoint) as subscriber:
                    duration = str(seconds + WARM_UP_US / 1e6)
                    process = start_command(
                        ["run", "--config", "simulator.yaml", "--duration", duration], settings, quiet=False
                    )
                    threading.Thread(target=_close_after, args=[process, subscriber], daemon=True).start()
                    frames, stages_ms = [], []
                    for frame in subscriber:
                        frames.append((frame.t_us, frame.interpolated, time.time_ns() // 1000 - frame.unix_us))
                        stages_ms += [subscriber.status["delays_ms"]] if subscriber.status else []
                peak_mb = peak_mb_at_end(process)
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
                **{f"{stage} ms": round(median(ms[stage] for ms in stages_ms), 1) for stage in STAGES},
                "peak MB": peak_mb,
            }
