import logging
from pathlib import Path

import pytest

from a2of_stream.datasets.discovery import find_recordings
from a2of_stream.datasets.naming import output_paths
from a2of_stream.errors import InputError

ONE_RECORDING = [
    "images/0.png images/1.png events/0.npz",
    "images/0.png images/1.png events.h5",
    "0.png 1.png events.h5",
    "images/left/rectified/0.png images/left/rectified/1.png events/left/events.h5",
    "events_ts.npy events_xy.npy events_p.npy images.npy",
    "metadata.yaml part_0.mcap part_1.mcap",
    "images/0.png images/1.png",  # it has lost its events, which the user must hear of
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create(files, folder=""):
    for path in (Path(folder, name) for name in files.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def outputs(*paths, folder="out", output_format="mp4"):
    found = output_paths(find_recordings(paths), Path(folder), output_format)
    return {str(recording): str(output) for recording, output in found.items()}


@pytest.mark.parametrize("files", ONE_RECORDING)
def test_a_folder_that_is_one_recording_is_not_taken_apart(files, monkeypatch):
    create(files, "set/seq.v2")
    assert outputs("set/seq.v2") == outputs("set") == {"set/seq.v2": "out/seq.v2.mp4"}
    assert outputs("set", output_format="png") == {"set/seq.v2": "out/seq_v2"}
    monkeypatch.chdir("set/seq.v2")
    assert outputs(".") == {".": "out/seq.v2.mp4"}


def test_a_search_passes_over_other_files_earlier_outputs_and_repeats(caplog):
    caplog.set_level(logging.INFO, "a2of_stream")
    create("a.aedat4 ._a.aedat4 deep/er/b.BAG c.mcap.zstd README.md preview.png images/0.png images/1.png", "set")
    create("a.mcap .a2of-stream/a.mcap.json", "set/slow")
    Path("set/deep/up").symlink_to("..")
    assert outputs("set", "set/deep/../a.aedat4") == {
        "set/a.aedat4": "out/a.mp4",
        "set/c.mcap.zstd": "out/c.mp4",
        "set/deep/er/b.BAG": "out/deep/er/b.mp4",
    }
    assert "README.md" in caplog.text


def test_namesakes_get_their_folder_or_their_suffix():
    create("day1/x.bag day2/x.bag day2/y.bag day2/y.h5 day2/z.bag")
    names = ["out/day1/x.mp4", "out/day2/x.mp4", "out/y_bag.mp4", "out/y_h5.mp4", "out/z.mp4"]
    assert list(outputs("day1", "day2").values()) == names
    create("day2/y_bag.aedat4")
    with pytest.raises(InputError, match=r"would both be written to out/y_bag\.mp4"):
        outputs("day2")


def test_no_output_takes_the_place_of_a_recording():
    create("a.mp4")
    with pytest.raises(InputError, match=r"a\.mp4 is a recording"):
        outputs("a.mp4", folder=".")
