import contextlib
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader

from a2of_stream.errors import InputError
from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, Trigger, join_events, make_events
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.mcap import recorder as mcap_recorder
from a2of_stream.recordings.mcap.messages import decode, encode
from a2of_stream.recordings.mcap.recorder import Recorder

VERSION_1 = Path(__file__).with_name("recording_v1.mcap")
SENSOR = (48, 64)
IMAGE = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)
SAMPLE = [
    Frame(IMAGE, -500, degraded="clock not locked"),
    EventBatch(make_events([-3, 200, 190], [0, 63, 5], [47, 0, 6], [True, False, True]), 5000),
    Trigger(4000, True),
    EventLoss(),
    EventBatch(make_events([9000, 90_000], [1, 2], [3, 4], [False, True]), 95_000),
    Break("camera gap"),
    Frame(IMAGE[::-1], 92_000),
]
# Records a noisy frame and an event every 10 ms, and prints each frame's time.
RECORDING_SCRIPT = """
import itertools, resource, sys, time, numpy as np
from pathlib import Path
from a2of_stream.packets import *
from a2of_stream.recordings.mcap.recorder import Recorder
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
with Recorder(Path(sys.argv[1]), (48, 64), {}) as recorder:
    for t_us in itertools.count(0, 10_000):
        recorder.write(EventBatch(make_events([t_us], 1, 1, True), t_us))
        recorder.write(Frame(np.random.randint(0, 255, (48, 64), np.uint8), t_us))
        print(t_us, flush=True)
        time.sleep(0.01)
        if recorder.failure:
            break
"""


def record(path, packets, settings=None):
    with Recorder(path, SENSOR, settings or {}) as recorder:
        for packet in packets:
            recorder.write(packet)
    return path


def assert_holds_the_sample(path):
    recording = open_recording(path)
    packets = list(recording)
    assert (recording.sensor_size, recording.frame_format, recording.notes) == (SENSOR, (4, 6, 3), [])
    assert {p for p in packets if isinstance(p, Trigger | EventLoss | Break)} == {SAMPLE[2], SAMPLE[3], SAMPLE[5]}
    frames = [(p.t_us, p.image.tolist()) for p in packets if isinstance(p, Frame)]
    assert frames == [(-500, IMAGE.tolist()), (92_000, IMAGE[::-1].tolist())]
    assert recording.metadata["degraded"] == {-500: "clock not locked"}
    events = join_events([p.events for p in packets if isinstance(p, EventBatch)])
    assert events.tolist() == SAMPLE[1].events.tolist() + SAMPLE[4].events.tolist()


def test_a_version_1_recording_opens():
    assert_holds_the_sample(VERSION_1)
    settings = open_recording(VERSION_1).metadata["settings"]
    assert (settings["factor"], settings["geometry"]) == (4, "aligned")


def test_what_is_recorded_comes_back_and_other_mcap_tools_read_it(tmp_path):
    assert_holds_the_sample(record(tmp_path / "a.mcap", SAMPLE))
    with (tmp_path / "a.mcap").open("rb") as file:
        topics = [channel.topic for _, channel, _ in make_reader(file, validate_crcs=True).iter_messages()]
    assert topics == ["/frames", "/events", "/triggers", "/event_losses", "/events", "/breaks", "/frames"]


@given(
    st.sampled_from([0, -(2**40), 1_700_000_000_000_000]),
    st.lists(st.sampled_from([0, 1, -128, -129, 127, 128, 2**15, -(2**15), 2**31 - 1, 2**31]), max_size=20),
)
def test_events_survive_steps_of_every_size(start_us, steps_us):
    index = np.arange(len(steps_us))
    events = make_events(start_us + np.cumsum(steps_us, dtype=np.int64), index * 3000, 65535 - index, index % 3 == 0)
    assert decode(EventBatch, encode(EventBatch(events, 7))).events.tolist() == events.tolist()


def test_passwords_are_not_stored(tmp_path):
    settings = {"camera": {"device": "rtsp://admin:hunter2@camera.invalid/main"}, "others": ["a@b"]}
    path = record(tmp_path / "a.mcap", SAMPLE, settings)
    assert b"hunter2" not in path.read_bytes()
    stored = open_recording(path).metadata["settings"]
    assert stored == {"camera": {"device": "rtsp://admin:***@camera.invalid/main"}, "others": ["a@b"]}


def test_a_stalled_disk_blocks_nothing_and_the_loss_is_counted_and_marked(tmp_path, monkeypatch):
    disk = threading.Event()
    monkeypatch.setattr(mcap_recorder, "MAX_BACKLOG_BYTES", 100_000)
    monkeypatch.setattr(mcap_recorder, "encode", lambda packet: disk.wait() and encode(packet))
    with Recorder(tmp_path / "a.mcap", SENSOR, {}) as recorder:
        for t_us in range(0, 510_000, 10_000):
            if t_us == 500_000:
                disk.set()
                while recorder._bytes_out < recorder._bytes_in:
                    time.sleep(0.01)
            recorder.write(EventBatch(make_events(np.full(500, t_us), 1, 1, True), t_us + 5000))
            recorder.write(Frame(np.zeros(SENSOR, np.uint8), t_us))
    packets = list(open_recording(recorder.path))
    frames = [packet for packet in packets if isinstance(packet, Frame | Break)]
    assert frames[-2] == Break("frames lost in recording") and frames[-1].t_us == 500_000
    assert len(frames) - 1 == recorder.written["frames"] == 51 - recorder.lost["frames"]
    events = sum(len(packet.events) for packet in packets if isinstance(packet, EventBatch))
    assert events == recorder.written["events"] == 51 * 500 - recorder.lost["events"]
    assert recorder.lost["events"] / 500 > recorder.lost["frames"] > 0 and EventLoss() in packets


def start_recording(path, most_bytes):
    command = [sys.executable, "-B", "-c", RECORDING_SCRIPT, str(path), str(most_bytes)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_after_kill_9_all_but_the_last_second_opens(tmp_path):
    with start_recording(tmp_path / "a.mcap", 1 << 30) as process:
        next(line for line in process.stdout if int(line) >= 1_300_000)
        process.kill()
    recording = open_recording(tmp_path / "a.mcap")
    times_us = [packet.t_us for packet in recording if isinstance(packet, Frame)]
    assert times_us == list(range(0, times_us[-1] + 1, 10_000)) and times_us[-1] >= 300_000
    assert "cut short" in recording.notes[0]


def test_a_full_disk_is_reported_and_what_was_written_opens(tmp_path):
    with start_recording(tmp_path / "a.mcap", 200_000) as process:
        _, errors = process.communicate()
    assert process.returncode == 1 and "has stopped: File too large" in errors.splitlines()[-1]
    assert len(list(open_recording(tmp_path / "a.mcap").frames())) >= 200_000 // 3400 - 26  # less one flush


def test_any_cut_or_changed_byte_gives_a_message_or_true_frames(tmp_path):
    whole, path = VERSION_1.read_bytes(), tmp_path / "a.mcap"
    for at in range(0, len(whole), 7):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(content)
            with contextlib.suppress(InputError):
                frames = [p.image.tolist() for p in open_recording(path) if isinstance(p, Frame)]
                assert frames == [IMAGE.tolist(), IMAGE[::-1].tolist()][: len(frames)]


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / "a.mcap").write_bytes(VERSION_1.read_bytes().replace(b"version\1\0\0\0001", b"version\1\0\0\0002"))
    with pytest.raises(InputError, match="format version 2"):
        open_recording(tmp_path / "a.mcap")


@pytest.mark.parametrize(("name", "message"), [("a.mcap", "exists"), ("a.mp4", "end in .mcap"), ("b/a.mcap", "folder")])
def test_nothing_is_overwritten(tmp_path, name, message):
    (tmp_path / "a.mcap").write_text("precious")
    with pytest.raises(InputError, match=message):
        Recorder(tmp_path / name, SENSOR, {})
    assert (tmp_path / "a.mcap").read_text() == "precious"
