"""All that needs a GPU, most important first. It writes report.md as it goes, and carries on after a failure."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)  # it runs from a tree that is not installed

from a2of_stream.cli import run_command
from tools.benchmark.report import markdown_table

GPU_BACKENDS = ("torch", "tensorrt", "tensorrt-rtx", "torch-tensorrt")
PUBLIC_CLIPS = [folder / "shared/recordings/ecd_slider_depth" for folder in (ROOT, ROOT.parent)]
FIRST_STAGE_SHARE = 0.5  # of the time; it compiles everything, and later steps find that in the caches
LOG_TAIL_LINES = 25
Row = dict[str, Any]


class Step(NamedTuple):
    name: str  # of a function in gpu_steps.py
    arguments: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([self.name, *self.arguments[:2]])


class Target(NamedTuple):
    measure: str
    step: Step
    column: str
    bound: float
    at_most: bool = False


def plan(on_gpu: bool, recording: str) -> tuple[list[Step], list[Step], list[Target]]:
    """The steps that run side by side, the timed ones that run alone, and what is read from them."""
    large, small = ("1280x720", "346x260") if on_gpu else ("64x48", "64x48")
    sizes, seconds = dict.fromkeys((large, small)), "2" if on_gpu else "0.1"
    first = [Step("backend", (name, size, recording)) for name in GPU_BACKENDS[: 4 if on_gpu else 1] for size in sizes]
    first += [Step("gradients"), *(Step("peer", (size,)) for size in sizes)]
    live, events = Step("live", (large, seconds)), Step("events", (large, seconds))
    fast_large, fast_small = (Step("throughput", (size, seconds)) for size in (large, small))
    prediction = Step("prediction", (large, seconds))
    targets = [
        Target("720p, new frames/s", fast_large, "new frames/s", 1500),
        Target("720p, times RIFE", fast_large, "times RIFE", 2),
        Target("720p, frames/s to a subscriber", fast_large, "to a subscriber", 1000),
        Target("720p live, p99 ms", live, "p99 ms", 10, at_most=True),
        Target("720p, MB", fast_large, "GPU MB" if on_gpu else "peak MB", 2000, at_most=True),
        Target("346×260, new frames/s", fast_small, "new frames/s", 6000),
        Target("million events/s", events, "million events/s", 200),
        Target("720p predicted, frames/s", prediction, "frames/s", 980),  # of the 990 that a factor of 33 asks for
        Target("720p predicted, p99 ms", prediction, "p99 ms", 3, at_most=True),
    ]
    return (
        first,
        list(dict.fromkeys([live, fast_large, prediction, events, fast_small, Step("profile", (large,))])),
        targets,
    )


class Report:
    def __init__(self, folder: Path, on_gpu: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path, self._on_gpu = folder / "report.md", on_gpu
        self.rows: dict[Step, list[Row]] = {}
        self.failed = False
        self._path.write_text("")
        self._write("# GPU check" if on_gpu else "# GPU check: a rehearsal on a CPU, whose figures mean nothing")

    def add(self, step: Step, rows: list[Row], failure: str | None, seconds: float) -> None:
        self.rows[step], self.failed = rows, self.failed or failure is not None
        self._write(f"## {step}: {'passed' if failure is None else 'FAILED'} in {seconds:.0f} s")
        if rows:
            self._write(markdown_table(rows))
        if failure is not None:
            self._write(f"```text\n{failure}\n```")

    def judge(self, targets: Sequence[Target]) -> None:
        table = []
        for measure, step, column, bound, at_most in targets:
            values = [row[column] for row in self.rows.get(step, []) if column in row]
            worst = (max if at_most else min)(values, default=None)
            if worst is None:
                verdict = "not measured"
            elif not self._on_gpu:
                verdict = "not judged"
            else:
                verdict = "met" if (worst <= bound if at_most else worst >= bound) else "MISSED"
            goal = f"{'at most' if at_most else 'at least'} {bound:,}"
            table.append(
                {"measure": measure, "target": goal, "worst case": "" if worst is None else worst, "": verdict}
            )
        self._write(f"## Targets, for an H100\n\n{markdown_table(table)}")

    def _write(self, text: str) -> None:
        print(text, end="\n\n", flush=True)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(text + "\n\n")


def run_step(step: Step, deadline_s: float, on_gpu: bool) -> tuple[Step, list[Row], str | None, float]:
    """In a process of its own, since a CUDA fault lasts as long as its process."""
    started_s, failure = time.monotonic(), None
    if started_s >= deadline_s:
        return step, [], "out of time before it began", 0
    environment = os.environ if on_gpu else os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "tools.gpu_steps", "cuda" if on_gpu else "cpu", step.name, *step.arguments]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=log, start_new_session=True
        )
        try:
            if process.wait(deadline_s - started_s):
                failure = f"exit status {process.returncode}"
        except subprocess.TimeoutExpired:
            failure = "out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0), log.seek(0)
        rows = [json.loads(line) for line in output if line.startswith('{"') and line.endswith("}\n")]
        failure = failure and "".join([*log.readlines()[-LOG_TAIL_LINES:], failure])
    return step, rows, failure, time.monotonic() - started_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="where report.md goes")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses every step, small")
    parser.add_argument("--recording", type=Path, metavar="PATH", help="real frames and events, on one grid")
    parser.add_argument("--minutes", type=float, default=8.75, help="the most that it takes (default: %(default)s)")
    arguments = parser.parse_args()
    on_gpu, started_s, budget_s = arguments.device == "cuda", time.monotonic(), 60 * arguments.minutes
    recording = arguments.recording or next((path for path in PUBLIC_CLIPS if path.exists()), None)
    first, timed, targets = plan(on_gpu, str(recording.absolute()) if recording else "")

    report = Report(arguments.output, on_gpu)
    with ThreadPoolExecutor(max((os.cpu_count() or 1) * 3 // 4, 1)) as threads:
        running = [threads.submit(run_step, step, started_s + FIRST_STAGE_SHARE * budget_s, on_gpu) for step in first]
        for finished in as_completed(running):
            report.add(*finished.result())
    for number, step in enumerate(timed):
        left_s = started_s + budget_s - time.monotonic()
        share = 1 if number == len(timed) - 1 else 0.5  # a step that hangs leaves time for the others
        report.add(*run_step(step, time.monotonic() + share * left_s, on_gpu))
    report.judge(targets)
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(run_command(main))
