import json
import logging
import shutil

import pytest

from a2of_stream.cli import main
from a2of_stream.config import Processing
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Frame, make_events
from a2of_stream.pipeline.agreement import measure_agreement
from a2of_stream.pipeline.recording_input import prepare
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.mcap.recorder import Recorder
from tests.folder_clips import events_of, write_folder
from tests.timesync.rig import HEIGHT, INTERVAL_US, WIDTH, recording

START_US = 1_000_000


def write_clip(folder, offset_us, inverted=False, frames=20):
    packets = list(recording(frames, offset_us))
    stamped = [packet for packet in packets if isinstance(packet, Frame)]
    events = events_of(packets)
    events["on"] ^= inverted
    return write_folder(folder, stamped, events, START_US)


def first_time_us(folder, settings=None, **options):
    packets = prepare(open_recording(folder, **options), settings or Processing()).packets()
    return next(packet.t_us for packet in packets if isinstance(packet, Frame)) - START_US


def test_a_clear_offset_is_corrected_and_told(tmp_path, caplog):
    assert abs(first_time_us(write_clip(tmp_path, 2 * INTERVAL_US))) < 0.1 * INTERVAL_US
    (message,) = caplog.messages
    assert "the frames' times are moved by -6" in message


def test_drift_is_followed_and_told(tmp_path, caplog):
    write_clip(tmp_path, lambda t_us: t_us / 1000, frames=500)
    *_, last = (p for p in prepare(open_recording(tmp_path), Processing()).packets() if isinstance(p, Frame))
    assert abs(last.t_us - START_US - 499 * INTERVAL_US) < 0.1 * INTERVAL_US
    assert "follow the events' clock" in caplog.messages[0] and "drifting by -" in caplog.messages[1]


def test_a_real_clip_with_a_fault_scores_as_well_as_without(recordings, tmp_path, capsys):
    def psnr_db(*options):
        as_two_cameras = str(tmp_path), f"--events={tmp_path}/events.txt"
        assert main(["evaluate", *as_two_cameras, "--json", "--set=engine.backend=torch", *options]) == 0
        return json.loads(capsys.readouterr().out)["mean"]["all"]["a2of"]["psnr_db"]

    shutil.copytree(recordings / "ecd_slider_depth", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    lines = [line.split() for line in (tmp_path / "images.txt").read_text().splitlines()]
    synchronised_db = psnr_db("--time-offset-us=0")
    for intervals in (-0.1, 0.3, 3):
        (tmp_path / "images.txt").write_text("".join(f"{float(t) + intervals / 25.8:.6f} {x}\n" for t, x in lines))
        assert psnr_db() > synchronised_db - 0.3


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


def test_the_weights_of_a_live_run_elsewhere_are_asked_for_once(tmp_path, caplog):
    with Recorder(tmp_path / "a.mcap", (HEIGHT, WIDTH), {"machine": "another", "weights": "mine"}) as recorder:
        recorder.write_all(recording(6))
    paths = [str(tmp_path / "a.mcap"), "--output", str(tmp_path / "frames")]
    assert main(["replay", *paths, "--factor=1", "--set=engine.backend=torch", "--geometry=aligned"]) == 0
    assert caplog.text.count("the live run used the weights") == 1


@pytest.mark.parametrize(("clip", "right_px"), [("davis346.aedat4", -8), ("timelens_example", 8)])
def test_parallax_along_the_motion_is_not_taken_for_an_offset_of_the_clocks(recordings, clip, right_px):
    def shifted(packets):
        for packet in packets:
            if isinstance(packet, EventBatch):
                x = packet.events["x"].astype(int) + right_px
                events = make_events(packet.events["t_us"], x.clip(0), packet.events["y"], packet.events["on"])
                packet = EventBatch(events[(x >= 0) & (x < real.sensor_size[1])], packet.until_us)
            yield packet

    real = open_recording(recordings / clip)
    geometry = Geometry(Processing(), real.frame_format, real.sensor_size)
    found = measure_agreement(real, geometry, False, thinned=shifted)
    assert found.fault is None and abs(found.offset.offset_us) < 0.3 * found.offset.interval_us
    assert abs(found.parallax_px[0] - right_px) <= 3
