"""No command destroys what it did not write, and none leaves litter."""

import shutil
import signal
import subprocess
import sys

import pytest

from a2of_stream.cli import main
from a2of_stream.common.outputs import Unfinished, write_atomically
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.weights import build_network, save_network

EAGER = "--set=engine.backend=torch"
WRITES_FOR_EVER = """
import sys, time
import numpy as np
from pathlib import Path
from a2of_stream.cli import run_command
from a2of_stream.packets import Frame
from a2of_stream.sinks.files import open_output

def write():
    with open_output(Path(sys.argv[1])) as sink:
        sink.write(Frame(np.zeros((16, 16), np.uint8), 0))
        print(flush=True)
        for _ in range(600):  # a signal that comes just before a sleep, or to another thread, does not end it
            time.sleep(0.1)
sys.exit(run_command(write))
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(capsys, folder, *arguments):
    before = contents(folder)
    assert main([*map(str, arguments)]) == 2 and contents(folder) == before
    return capsys.readouterr().err


def test_another_recordings_images_are_not_taken_for_ours(clip, tmp_path, capsys):
    other = shutil.copytree(clip, tmp_path / "other")
    message = refusal(capsys, other, "replay", clip, "--output", other / "images", "--overwrite")
    assert "is not from an earlier output" in message


@pytest.mark.parametrize("linked", [False, True])
def test_a_live_run_does_not_replace_its_input(clip, tmp_path, ipc, capsys, linked):
    video = tmp_path / "camera.mp4"
    assert main(["replay", str(clip), "--factor=1", "--output", str(video), EAGER]) == 0
    (tmp_path / "link.mp4").symlink_to(video)
    settings = [f"camera.path={video}", f"camera.events={clip}/events/000001.npz", "camera.frame_times=video"]
    settings += [f"output.video={tmp_path / 'link.mp4' if linked else video}", "output.overwrite=true"]
    arguments = [f"--set={setting}" for setting in (*settings, f"output.endpoint={ipc}")]
    assert "is the input" in refusal(capsys, tmp_path, "run", "--config=recording.yaml", *arguments)


def test_a_losing_adapt_keeps_earlier_weights_and_no_other_file_is_replaced(clip, tmp_path, capsys):
    save_network(build_network(Architecture()), tmp_path / "mine")
    (tmp_path / "thesis.tex").write_text("years of work")
    command, before = ["adapt", str(clip), "--skip=1", "--steps=2", "--rate=0.5", "--overwrite"], contents(tmp_path)
    assert main([*command, "--output", str(tmp_path / "mine")]) == 0 and contents(tmp_path) == before
    assert "is not a file of weights" in refusal(capsys, tmp_path, *command, "--output", tmp_path / "thesis.tex")


@pytest.mark.parametrize("name", ["x.avi", "x.gif", "x.h5", "x.png"])
def test_the_name_of_a_file_does_not_make_a_folder(clip, tmp_path, capsys, name):
    assert ".mp4" in refusal(capsys, tmp_path, "replay", clip, "--output", tmp_path / name)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("name", ["frames", "slow.mp4"])
def test_the_same_command_works_after_a_kill_and_nothing_hidden_stays(clip, tmp_path, number, name):
    def hang_up_by_default():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    if name == "frames":
        (tmp_path / name).mkdir()
    command = [sys.executable, "-c", WRITES_FOR_EVER, tmp_path / name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=hang_up_by_default) as process:
        process.stdout.readline()
        assert list(tmp_path.rglob(".*"))
        process.send_signal(number)
        process.wait(30)
    assert bool(list(tmp_path.rglob(".*"))) == (number == signal.SIGKILL)
    assert main(["replay", str(clip), "--factor=1", "--output", str(tmp_path / name), EAGER]) == 0
    assert not list(tmp_path.rglob(".*"))


def test_a_file_that_is_still_being_written_is_not_swept_away(tmp_path):
    unfinished = Unfinished(tmp_path / "a")
    write_atomically(tmp_path / "b", b"whole")
    assert unfinished.path.exists()
    unfinished.discard()
    assert contents(tmp_path) == {tmp_path / "b": b"whole"}
