import logging

import cv2
import numpy as np
import pytest

from a2of_stream.cli import main
from a2of_stream.config import Processing
from a2of_stream.offline.replay import prepared_packets
from a2of_stream.records import EventBatch, Frame, join_events
from a2of_stream.sources.recordings import open_recording
from a2of_stream.sources.recordings.mcap_recorder import Recorder
from tests.sync.rig import INTERVAL_US, recording

START_US = 1_000_000


def write_clip(folder, offset_us, inverted=False):
    packets = list(recording(20, offset_us))
    frames = [packet for packet in packets if isinstance(packet, Frame)]
    events = join_events([packet.events for packet in packets if isinstance(packet, EventBatch)])
    for name in ("images", "events"):
        (folder / name).mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(str(folder / f"images/{index:06d}.png"), frame.image)
    np.savetxt(folder / "images/timestamp.txt", [frame.t_us + START_US for frame in frames], "%d")
    columns = {"t": events["t_us"] + START_US, "x": events["x"], "y": events["y"], "p": events["on"] ^ inverted}
    np.savez(folder / "events/000000.npz", **columns)
    return folder


def first_time_us(folder, settings=None, **options):
    _, packets = prepared_packets(open_recording(folder, **options), settings or Processing())
    return next(packet.t_us for packet in packets if isinstance(packet, Frame)) - START_US


def test_a_clear_offset_is_corrected_and_told(tmp_path, caplog):
    assert abs(first_time_us(write_clip(tmp_path, 2 * INTERVAL_US))) < 0.1 * INTERVAL_US
    (message,) = caplog.messages
    assert "the frames' times are moved by -6" in message


def test_a_synchronised_clip_and_a_given_offset_are_left_as_they_are(tmp_path, caplog):
    assert first_time_us(write_clip(tmp_path, 0)) == 0
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert first_time_us(tmp_path, time_offset_us=50_000) == 50_000


@pytest.mark.parametrize("setting", [False, True])
def test_inverted_events_are_told_unless_the_setting_has_them(tmp_path, caplog, setting):
    first_time_us(write_clip(tmp_path, 0, inverted=True), Processing(invert_polarity=setting))
    assert ("invert_polarity=true" in caplog.text) != setting


@pytest.mark.parametrize("options, moved", [([], False), (["--geometry=aligned"], True)])
def test_the_command_keeps_the_times_of_our_recording_unless_it_is_given_a_geometry(tmp_path, caplog, options, moved):
    packets = list(recording(20, 2 * INTERVAL_US))
    height, width = next(packet for packet in packets if isinstance(packet, Frame)).image.shape[:2]
    with Recorder(tmp_path / "a.mcap", (height, width), {}) as recorder:
        recorder.write_all(packets)
    paths = [str(tmp_path / "a.mcap"), "--output", str(tmp_path / "frames")]
    assert main(["replay", *paths, "--factor=1", "--set=engine.backend=torch", *options]) == 0
    assert ("the frames' times are moved" in caplog.text) == moved
