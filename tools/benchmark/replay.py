"""The time and memory of a whole command that writes a video."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tools.benchmark.commands import peak_mb_at_end, start_command


def measure(assignments: Sequence[str], seconds: float) -> Iterator[dict[str, Any]]:
    """The simulated camera into a video, for one length and for ten times that."""
    for length_s in (0.1, seconds, 10 * seconds):  # the first builds the engine
        with tempfile.TemporaryDirectory() as folder:
            started_s = time.perf_counter()
            arguments = ["demo", "--output", f"{folder}/out.mp4", "--duration", str(length_s)]
            peak_mb = peak_mb_at_end(start_command(arguments, assignments))
        if length_s >= seconds:
            yield {
                "seconds filmed": length_s,
                "seconds taken": round(time.perf_counter() - started_s, 1),
                "peak MB": peak_mb,
            }
