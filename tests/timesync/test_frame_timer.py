import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, Trigger, UntimedFrame
from a2of_stream.timesync.frame_timer import FrameTimer
from a2of_stream.timesync.rig_clock import RigClock
from a2of_stream.timesync.settings import SyncSettings
from tests.timesync.rig import HOST_START_US, INTERVAL_US, SENSOR_START_US, Rig

LOSSY = {"lost_frames": 0.05, "lost_edges": 0.02}
EXACT = 0.002  # of an interval


class Run:
    """Whatever happens, each frame comes out once, in order and with a rising time."""

    def __init__(self, rig, packets=None, **sync):
        self.timer, self.frames, self.latencies_ms = FrameTimer(SyncSettings(**sync), threaded=False), [], []
        images = []
        for packet in packets or rig.packets():
            out = self.timer.push(packet)
            self.frames += [one for one in out if isinstance(one, Frame)]
            if isinstance(packet, UntimedFrame):
                images.append(packet.image)
                self.latencies_ms.append(self.timer.report()["delay_ms"])
            else:
                assert [one for one in out if not isinstance(one, Frame)] == [packet]
        self.frames += self.timer.flush()
        assert all(frame.image is image for frame, image in zip(self.frames, images, strict=True))
        times_us = np.array([frame.t_us for frame in self.frames])
        assert np.diff(times_us).min() > 0
        self.good = np.array([frame.degraded is None for frame in self.frames])
        self.errors = (times_us - rig.true_us) / INTERVAL_US
        self.worst = np.abs(self.errors[self.good]).max(initial=0)


def test_each_frame_keeps_its_own_exposure_while_it_waits_for_its_time():
    rig = Rig(frames=12)
    packets = [
        replace(x, exposure_us=8000 + n) if isinstance(x, UntimedFrame) else x for n, x in enumerate(rig.packets())
    ]
    exposures_us = [packet.exposure_us for packet in packets if isinstance(packet, UntimedFrame)]
    assert [frame.exposure_us for frame in Run(rig, packets).frames] == exposures_us


def test_ten_minutes_on_a_wire_with_losses_and_stalls():
    rig = Rig(frames=18_000, latency=2.0, stalls=0.02, stall=1.0, doubled_edges=0.01, drift_ppm=100, **LOSSY)
    run = Run(rig)
    assert run.good.mean() > 0.99 and run.worst < EXACT
    assert run.timer.losses["frames lost by the camera"] == pytest.approx(18_000 - len(run.frames), abs=5)


@pytest.mark.parametrize(
    "faults",
    [
        {"latency": 3.0, "inverted": True},
        {"latency": 0.15, "stalls": 1.0},  # each frame has its own latency, of up to three intervals
        {"latency": 0.15, "stalls": 1.0, "counter": True},
        {"latency": 1.77, "jitter": 1.0, "stalls": 0.15, "seed": 16},  # arrivals that seem to have a period by chance
        {"latency": 1.66, "jitter": 0.7, "stalls": 0.5, "stall": 0.74, "seed": 2380},  # the first pulses lack edges
        {"jitter": 0.7, "doubled_edges": 0.3},
        {"exposure_us": INTERVAL_US // 2, "inverted": True, "tells_exposure": True},
        {"exposure_us": INTERVAL_US - 30},
        {"exposure_us": 40},
    ],
    ids=str,
)
def test_a_wire_gives_exact_times(faults):
    run = Run(Rig(frames=400, **LOSSY | faults))
    assert not run.good[:4].any() and run.good[40:].mean() > 0.99 and run.worst < EXACT
    report = run.timer.report()
    assert (report["timed_by"], report["locked"]) == ("triggers", True)
    assert report["exposure_starts"] == ("falling" if faults.get("inverted") else "rising")


@pytest.mark.parametrize(("latency", "drift_ppm"), [(-3, 100), (0.45, 0), (3, -100)])
def test_without_a_wire_times_are_within_a_tenth_of_an_interval(latency, drift_ppm):
    run = Run(Rig(frames=1500, wire=False, latency=latency, drift_ppm=drift_ppm, stalls=0.01, lost_frames=0.05))
    assert run.good[60:].mean() > 0.99 and run.worst < 0.1
    assert run.timer.report()["timed_by"] == "arrival"
    assert np.abs(np.diff(run.latencies_ms[60:])).max() < 0.011 * INTERVAL_US / 1000


def test_a_still_scene_leaves_the_estimate_alone_while_drift_is_followed():
    run = Run(Rig(frames=3000, wire=False, still=range(100, 3000), drift_ppm=100))
    assert len(set(run.latencies_ms[150:])) == 1
    assert run.good[60:].all() and run.worst < 0.1


@pytest.mark.parametrize("wire", [True, False])
def test_nothing_is_passed_as_good_before_anything_has_moved(wire):
    run = Run(Rig(frames=200, wire=wire, latency=2.2, still=range(100)))
    assert {frame.degraded for frame in run.frames[:100]} == {"clocks not locked"}
    assert run.good[130:].all() and run.worst < 0.1


@pytest.mark.parametrize("scene", [{"still": range(100, 1000), "stalls": 0.05}, {"speed": 0.3, "stalls": 1.0}], ids=str)
def test_where_the_events_cannot_tell_no_wrong_time_is_passed_as_good(scene):
    run = Run(Rig(frames=1000, lost_frames=0.1, **scene))
    assert run.worst < EXACT < np.abs(run.errors[100:]).max()


@pytest.mark.parametrize(
    ("faults", "least"),
    [
        ({"speed": 0.5, "latency": 0.15, "stalls": 1.0}, 0.93),
        ({"speed": 0.3, "latency": 0.15, "stalls": 1.0}, 0.5),
        ({"speed": 0.3, "latency": 2.0, "jitter": 1.0}, 0.6),
    ],
    ids=str,
)
def test_uneven_arrivals_are_mostly_timed_in_slow_motion(faults, least):
    run = Run(Rig(frames=1000, **LOSSY | faults))
    assert run.good.mean() > least and run.worst < EXACT


@pytest.mark.parametrize(
    "faults",
    [
        {"seed": 233, "jitter": 0.1, "latency": 1.8, "stalls": 0.5, "stall": 1.2},
        {"seed": 539, "jitter": 0.3, "latency": 1.3, "stalls": 0.5, "stall": 1.5},
        {"seed": 707, "jitter": 0.3, "latency": 1.72, "stalls": 0.5, "stall": 1.08, "speed": 0.3},
        {"seed": 1, "latency": 0.15, "stalls": 0.2, "speed": 0.3},
    ],
    ids=str,
)
def test_frames_that_are_often_late_by_whole_intervals_get_no_wrong_time(faults):
    run = Run(Rig(frames=500, **LOSSY | faults))
    assert run.good.mean() > 0.4 and run.worst < EXACT


@pytest.mark.parametrize(("wire", "latency"), [(True, 2.3), (True, 0.3), (True, 1.8), (False, 1.8), (False, 2.3)])
def test_a_change_of_latency_is_followed(wire, latency):
    run = Run(Rig(frames=300, wire=wire, latency=1.3, latency_from=(120, latency)))
    assert run.good[200:].all() and run.worst < 0.1


def test_a_wire_can_be_ignored_or_its_polarity_given():
    assert Run(Rig(frames=80), triggers=False).timer.report()["timed_by"] == "arrival"
    assert Run(Rig(frames=80, inverted=True), exposure_starts="falling").good[30:].all()


def test_pulses_at_another_rate_are_ignored():
    rig = Rig(frames=120)
    packets = (p for p in rig.packets() if not isinstance(p, Trigger) or (p.t_us + 8000) // INTERVAL_US % 3 == 0)
    run = Run(rig, packets)
    assert run.timer.report()["timed_by"] == "arrival" and run.good[60:].all() and run.worst < 0.1


def test_arrival_takes_over_when_the_wire_is_pulled():
    rig = Rig(frames=200, lost_frames=0.05)
    pulled_us = SENSOR_START_US + 100 * INTERVAL_US
    run = Run(rig, (p for p in rig.packets() if not isinstance(p, Trigger) or p.t_us < pulled_us))
    assert run.timer.report()["timed_by"] == "arrival" and run.good[40:].all() and run.worst < 0.1


def test_a_camera_that_halves_its_rate_is_followed():
    rig = Rig(frames=400, wire=False)
    packets = list(rig.packets())
    dropped = set([packet for packet in packets if isinstance(packet, UntimedFrame)][101::2])
    del rig.true_us[101::2]
    run = Run(rig, [packet for packet in packets if not isinstance(packet, UntimedFrame) or packet not in dropped])
    assert run.good[-50:].all() and run.worst < 0.1


def test_a_rig_that_does_not_lock_warns_what_to_try(caplog):
    Run(Rig(frames=320, speed=0.0))
    assert caplog.text.count("Move something") == 1


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.integers(0, 599), st.integers(-400_000, 400_000), st.integers(1, 40)), max_size=6),
    st.booleans(),
)
def test_absurd_stamps_counters_and_edges_never_stop_the_frames(faults, wire):
    rig = Rig(frames=130, wire=wire, counter=True)
    packets = list(rig.packets())
    for start, shift_us, length in faults:
        for index, packet in list(enumerate(packets))[start : start + length]:
            if isinstance(packet, UntimedFrame):
                packets[index] = replace(
                    packet, host_us=HOST_START_US if length % 3 == 0 else packet.host_us + shift_us, counter=shift_us
                )
            elif isinstance(packet, Trigger):
                packets[index] = Trigger(packet.t_us + shift_us, length % 2 == 0)
    assert len(Run(rig, packets).frames) == 130


def test_frames_flow_while_the_sensor_is_silent():
    run = Run(Rig(frames=220, silent=range(80, 160)))
    assert {frame.degraded for frame in run.frames[82:158]} == {"events missing"}
    assert np.abs(run.errors[82:158]).max() < 0.1
    assert run.good[170:].all() and run.worst < EXACT


def test_a_break_is_passed_on_in_its_place_and_the_lock_is_found_again():
    rig = Rig(frames=160)
    packets = list(rig.packets())
    middle = len(packets) // 2
    run = Run(rig, [*packets[:middle], Break("camera restart"), EventLoss(), *packets[middle:]])
    assert not run.good[84] and run.good[110:].all() and run.worst < EXACT


def test_frames_that_begin_without_the_sensor_keep_their_clock_when_it_comes():
    rig, clock, host_us, packets = Rig(frames=200, silent=range(80)), RigClock(SyncSettings(), None), 0, []
    for packet in rig.packets():
        host_us = getattr(packet, "host_us", host_us)
        packets += clock.push(packet, host_us)
    clock.timer.close()
    frames = [packet for packet in packets if isinstance(packet, Frame)]
    assert len(frames) >= 160 and all(frame.degraded for frame in frames[:40])
    assert np.diff([frame.t_us for frame in frames]).min() > 0
    last_batch = [packet for packet in packets if isinstance(packet, EventBatch)][-1]
    assert abs(frames[-1].t_us - last_batch.until_us) < 3 * INTERVAL_US


def test_measuring_is_done_in_another_thread():
    threads = []

    def on_sensor(image):
        threads.append(threading.current_thread())
        return image

    timer = FrameTimer(SyncSettings(), on_sensor)
    for packet in Rig(frames=5000).packets():
        timer.push(packet)
        if timer.report()["locked"]:
            break
        time.sleep(0.0005)
    timer.close()
    assert timer.report()["locked"] and threading.current_thread() not in threads[:5]
