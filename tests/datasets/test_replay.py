import json
import os
import re
import shutil
import signal
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from a2of_stream.cli import main
from a2of_stream.datasets import dispatch, receipts
from a2of_stream.datasets.engine_cache import EngineCache
from a2of_stream.datasets.worker import answer
from a2of_stream.datasets.worker_process import WorkerProcess
from a2of_stream.model.registry import SHIPPED_WEIGHTS
from a2of_stream.model.weights import load_network, save_network
from tests.datasets.commands import FAST, NAMES, REPLAY, contents, started, wait_for, write_times
from tests.docs_pages import examples

ONE = ["replay", "set/a", "--output-dir", "out", *FAST]


@pytest.fixture
def in_process(monkeypatch):
    """The worker's own code, without the seconds that a new process takes to import torch."""
    engines = EngineCache()
    monkeypatch.setattr(WorkerProcess, "ask", lambda _, request: answer(request, lambda: engines).as_text())


def next_output(command):
    return next(line for line in command.stderr if "new frames/s" in line)


def test_a_crash_ctrl_c_and_kill_lose_nothing_and_the_same_command_does_what_is_left(here, capfd):
    with started("a2of_stream", *REPLAY, stdout=PIPE, stderr=PIPE, start_new_session=True) as command:
        (worker,) = wait_for(psutil.Process(command.pid).children)
        worker.kill()
        assert "out/b.mp4" in next_output(command)
        wait_for(lambda: len(list(Path("out").glob("*.partial"))) > 1)  # one is the command's own
        os.killpg(command.pid, signal.SIGINT)
        printed, errors = command.communicate()
    assert command.returncode == 1 and errors.endswith("interrupted\n") and "Traceback" not in errors
    assert "failed: set/a: its process died (Killed" in printed and "left to do" in printed
    assert contents("out").items() < contents("expected").items()

    with started("a2of_stream", *REPLAY, stderr=PIPE) as command:
        assert "out/a.mp4" in next_output(command)
        command.kill()
        assert "Traceback" not in command.stderr.read()  # which ends only when the worker has, too
    before = write_times("out")
    assert 2 <= len(before) < len(NAMES) - 1

    Path("set/empty.aedat4").touch()
    assert main(REPLAY) == 1
    printed, errors = capfd.readouterr()
    counts = f"{len(NAMES) - len(before)} made, {len(before)} finished before, 1 failed"
    assert printed.splitlines() == ["failed: set/empty.aedat4 is empty", counts]
    assert errors.count("engine: torch") == 1
    assert contents("out") == contents("expected") and before.items() < write_times("out").items()


def test_a_finished_output_is_no_error_needs_no_worker_and_may_be_moved(here, in_process, monkeypatch, capsys):
    assert main(ONE) == 0
    monkeypatch.delattr(dispatch, "WorkerProcess")
    shutil.copy(SHIPPED_WEIGHTS, "same")
    Path("set").rename("moved")
    Path("out").rename("slow")
    flags = ["--overwrite", "--weights=same", "--set=engine.threads=3", "--set=insecure=true"]
    assert main(["replay", "moved/a", "--output-dir", "slow", *FAST, *flags]) == 0
    assert capsys.readouterr().out.endswith("0 made, 1 finished before, 0 failed\n")


def other_weights():
    network = load_network()
    next(network.parameters()).mul_(0.5)
    save_network(network, Path("weights"))


@pytest.mark.parametrize(
    ("flags", "change", "cause"),
    [
        (["--factor=2"], None, "factor 4, now 2"),
        (["--end=0.1"], None, "end_s unset, now 0.1"),
        (["--slowdown=1"], None, "slowdown"),
        ([], lambda _: other_weights(), "other settings (weights "),
        ([], lambda patch: patch.setattr(receipts, "__version__", "99"), "now 99"),
        ([], lambda _: os.utime("set/a/events/000000.npz"), "its recording has changed"),
        ([], lambda _: shutil.copy("expected/b.mp4", "out/a.mp4"), "has changed since"),
        ([], lambda _: Path("out/.a2of-stream/a.mp4.json").write_text("{"), "nothing tells how"),
    ],
)
def test_another_output_is_replaced_only_when_asked(here, in_process, monkeypatch, capsys, flags, change, cause):
    shutil.copy(SHIPPED_WEIGHTS, "weights")
    command = [*ONE, "--weights=weights"]
    assert main(command) == 0
    if change:
        change(monkeypatch)
    before = write_times("out")
    assert main([*command, *flags]) == 2
    printed = capsys.readouterr().out
    assert cause in printed and "--overwrite" in printed and write_times("out") == before
    assert main([*command, *flags, "--overwrite"]) == 0 and write_times("out") != before
    assert main([*command, *flags]) == 0


@pytest.mark.parametrize(
    ("output_format", "output", "deleted"), [("mp4", "out/a.mp4", "*.mp4"), ("png", "out/a", "a/*")]
)
def test_a_deleted_output_is_made_again(here, in_process, output_format, output, deleted):
    assert main([*ONE, "--format", output_format]) == 0 and Path(output).exists()
    before = contents("out")
    for path in Path("out").glob(deleted):
        path.unlink()
    assert not contents("out")
    assert main([*ONE, "--format", output_format]) == 0 and contents("out") == before


def test_an_output_that_appeared_just_before_a_failure_counts_as_finished(here, in_process, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.delattr("a2of_stream.datasets.replay.stat_digest")  # the first step after the output appears
        assert main(ONE) == 1
    assert main(ONE) == 0 and "1 finished before" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("set/a set/b --output x.mp4", "need --output-dir"),
        ("set/a --output x.mp4 --format mkv", "need --output-dir"),
        ("set --output-dir out --output x.mp4", "for one recording"),
        ("set --output-dir set/a/out", "inside it"),
        ("set --output-dir expected/a.mp4", "is not a folder"),
        ("set --output-dir out --start soon", "--start soon"),
        ("set --output-dir out --weights missing", "cannot read"),
        ("set --output-dir out --weights expected/a.mp4", "cannot read weights"),
    ],
)
def test_bad_arguments_are_told_once(here, in_process, capsys, arguments, cause):
    before = contents(here)
    assert main(["replay", *arguments.split()]) == 2
    assert "".join(capsys.readouterr()).count(cause) == 1 and contents(here) == before


def test_evaluate_leaves_a_bad_recording_out_of_the_mean(here, in_process, capsys, caplog):
    Path("set/day2/empty.bag").touch()
    assert main(["evaluate", "set/day2", "--json", "--report=page.html", FAST[0]]) == 1
    summary = json.loads(capsys.readouterr().out)
    assert [result["recording"] for result in summary["recordings"]] == ["set/day2/a", "set/day2/b"]
    assert summary["failed"] == {"set/day2/empty.bag": "set/day2/empty.bag is empty"}
    assert "left out of the mean" in caplog.text and Path("page.html").read_text().count("<section>") == 6


def test_the_documented_commands_run(here, in_process):
    shutil.copytree("set/day2", "recordings/day1")
    lines = re.findall(r"^a2of-stream (.*)", "".join(examples("data-sets", "sh")), re.MULTILINE)
    assert [main([*line.split(), FAST[0]]) for line in lines if "--cluster" not in line] == [0, 0]
    assert contents("slow/day1") == contents("expected/day2")
