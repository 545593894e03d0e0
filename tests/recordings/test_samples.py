"""Real recordings give the same counts and times as a second decoder."""

import aedat
import dv_processing as dv
import faery
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2

from a2of_stream.doctor.summary import summarise
from a2of_stream.packets import join_events, make_events
from a2of_stream.recordings import open_recording
from tests.recordings import clips
from tests.recordings.clips import assert_events


def by_faery(decoder):
    packets = list(decoder)
    events = [make_events(*(p["events"][name] for name in ("t", "x", "y", "on"))) for p in packets if "events" in p]
    return join_events(events), [edge for packet in packets for edge in packet.get("triggers", ())]


@pytest.mark.parametrize("name", ["davis346.aedat4", "formats/davis346_aestream.aedat4"])
def test_aedat4(recordings, name):
    recording, other = open_recording(recordings / name), dv.io.MonoCameraRecording(str(recordings / name))
    stores = [store.numpy() for store in iter(other.getNextEventBatch, None)]
    events = [make_events(*(store[name] for name in ("timestamp", "x", "y", "polarity"))) for store in stores]
    assert_events(recording, join_events(events))
    for frame, expected in zip(recording.frames(), iter(other.getNextFrame, None), strict=True):
        assert frame.t_us == expected.timestamp + expected.exposure.microseconds // 2
        assert np.array_equal(frame.image, expected.image)
    times_us = [trigger.timestamp for batch in iter(other.getNextTriggerBatch, None) for trigger in batch]
    assert [trigger.t_us for trigger in recording.triggers()] == times_us


def test_aedat4_of_16_bits(recordings):
    path = recordings / "formats/test_data_gray16.aedat4"
    stored = next(aedat.Decoder(path))["frame"]["pixels"]
    assert np.array_equal(next(open_recording(path).frames()).image, stored >> 2)


def test_evt2(recordings):
    recording = open_recording(recordings / "formats/evt2.raw")
    assert recording.sensor_size == (480, 640)
    assert_events(recording, by_faery(faery.evt.Decoder(recording.path, (640, 480), None))[0])


def test_evt3(recordings):
    """Not against faery, which never lets time step back and so makes 1,455 of these events late."""
    recording, evt3 = open_recording(recordings / "formats/evt3.raw"), pytest.importorskip("evt3")
    batches = [batch for batch, _ in evt3.decode_file_batches_with_triggers(str(recording.path))]
    assert recording.sensor_size == (720, 1280)
    assert_events(recording, join_events([make_events(batch.t, batch.x, batch.y, batch.p) for batch in batches]))


def test_dat(recordings, tmp_path):
    path = recordings / "formats/ncars.dat"
    (tmp_path / "cd.dat").write_bytes(path.read_bytes().replace(b"\n\0\x08", b"\n\x0c\x08", 1))  # faery wants type CD
    events = np.concatenate(list(faery.events_stream_from_file(tmp_path / "cd.dat")))
    assert len(events) == 4407
    assert_events(open_recording(path), make_events(events["t"], events["x"], events["y"], events["on"]))
    assert open_recording(path).sensor_size == (61, 54)


@pytest.mark.parametrize(("name", "ros", "count"), [("ros1_evt3.bag", 1, 343_474), ("ros2_evt3_trigger", 2, 82_469)])
def test_bags(recordings, tmp_path, name, ros, count):
    path, store = recordings / "formats" / name, clips.typestore(ros)
    deserialize = store.deserialize_ros1 if ros == 1 else store.deserialize_cdr
    with (rosbag1 if ros == 1 else rosbag2).Reader(path) as bag:
        payloads = [deserialize(data, connection.msgtype).events.tobytes() for connection, _, data in bag.messages()]
    (tmp_path / "a.raw").write_bytes(b"% evt 3.0\n% end\n" + b"".join(payloads))
    events, edges = by_faery(faery.evt.Decoder(tmp_path / "a.raw", (1280, 720), None))
    recording = open_recording(path)
    assert len(events) == count
    assert_events(recording, events)
    assert [(edge.t_us, edge.rising) for edge in recording.triggers()] == [(e["t"], e["rising"]) for e in edges]


def test_text(recordings):
    t_s, x, y, p = np.array((recordings / "ecd_slider_depth/events.txt").read_text().split(), float).reshape(-1, 4).T
    recording = open_recording(recordings / "ecd_slider_depth")
    assert_events(recording, make_events(np.rint(t_s * 1e6), x, y, p))
    assert (recording.frame_count, recording.sensor_size, recording.notes) == (21, (180, 240), [])


def test_hsergb(recordings):
    files = [np.load(path) for path in sorted((recordings / "hsergb_spinning_plate/events").iterdir())]
    t_us, x, y, p = (np.concatenate([file[name] for file in files]) for name in "txyp")
    recording = open_recording(recordings / "hsergb_spinning_plate", pixel_pitch=1)
    assert_events(recording, make_events(t_us, np.floor(x + 0.5), np.floor(y + 0.5), p))
    assert (recording.frame_count, recording.notes) == (25, [])


def test_info_finds_the_offset_of_the_published_time_lens_example(recordings):
    """FrameMaker is best about 1,100 µs after the lines that are kept, and 0.3 dB worse 900 µs from there."""
    (problem,) = summarise(open_recording(recordings / "timelens_example", time_offset_us=-6255)).problems
    assert int(problem.split("--time-offset-us ")[1]) == pytest.approx(1100, abs=700)


@pytest.mark.parametrize("name", ["davis346.aedat4", "formats/davis346_aestream.aedat4", "ecd_slider_depth"])
def test_info_finds_nothing_wrong_with_sound_recordings(recordings, name):
    assert summarise(open_recording(recordings / name)).problems == []
