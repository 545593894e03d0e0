"""Which recordings say that one chip timed their frames and their events."""

import dataclasses
from functools import partial

import numpy as np
import pytest

from a2of_stream.packets import Frame
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.mcap.recorder import Recorder
from tests.recordings import clips
from tests.recordings.clips import SIZE


def recorder(settings):
    def write(path, clip):
        with Recorder(path, SIZE, settings) as file:
            file.write(Frame(clip.images[0], 0))
        return path

    return write


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("a.aedat4", clips.write_aedat4, True),
        ("a.aedat", clips.write_davis_aedat2, True),
        ("a.h5", clips.write_hqf, True),
        ("a.hdf5", clips.write_mvsec, True),
        ("ecd", clips.write_ecd, True),
        ("a.bag", clips.write_bag, True),
        ("a.bag", partial(clips.write_bag, events="libcaer", image="png", image_topic="image_raw/compressed"), True),
        ("a.mcap", recorder({"camera": {"kind": "davis"}, "events": None}), True),
        ("a.mcap", recorder({"camera": {"kind": "davis"}, "events": {"kind": "prophesee"}}), False),
        ("a.bag", partial(clips.write_bag, events="evt3"), False),
        ("a.bag", partial(clips.write_bag, image_topic="flir/image_raw"), False),
        ("hsergb", clips.write_pair_files, False),
    ],
)
def test_by_format(tmp_path, clip, name, write, expected):
    assert open_recording(write(tmp_path / name, clip), sensor_size=SIZE).one_clock is expected


def test_not_with_a_second_file_or_other_times(tmp_path, clip):
    path = clips.write_aedat4(tmp_path / "a.aedat4", clip)
    assert open_recording(path, events=clips.write_aedat4(tmp_path / "b.aedat4", clip)).one_clock is False
    assert open_recording(path, frame_rate=25).one_clock is False
    assert open_recording(path, start_s=0.05).one_clock is True


def test_not_for_two_cameras_that_were_converted_to_a_davis_format(tmp_path, clip):
    path = clips.write_hqf(tmp_path / "a.h5", dataclasses.replace(clip, images=[np.zeros((625, 970), np.uint8)] * 6))
    assert open_recording(path).one_clock is False
    assert open_recording(path, sensor_size="970x625").one_clock is False
