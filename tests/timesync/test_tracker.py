from dataclasses import replace

import pytest

from a2of_stream.packets import Break, EventLoss, Frame
from a2of_stream.recordings import open_recording
from a2of_stream.timesync.offset import Offset, find_offset
from a2of_stream.timesync.offset_filter import OffsetFilter, State
from a2of_stream.timesync.tracker import OffsetTracker, either_way
from tests.timesync.rig import INTERVAL_US, recording


def estimates(packets, **options):
    """At each frame."""
    tracker, found = OffsetTracker(either_way(0.5), **options), []
    for packet in packets:
        tracker.see(packet)
        if isinstance(packet, Frame):
            found.append(tracker.estimate)
    return found


def measured(offset_us, error_us=100):
    return Offset(offset_us, error_us, 0.9, 0.5, pairs=4, interval_us=10_000)


def test_a_jump_takes_two_measurements_that_agree_and_an_outlier_changes_nothing():
    kalman, seen = OffsetFilter(drifts=False), []
    assert kalman.state is State.SEARCHING and kalman.estimate is None
    for index, offset_us in enumerate([-5000, 1000, 1000, 4000, 1000, 4000, 8000, 8000]):
        kalman.see(index * 40_000, measured(offset_us))
        seen.append((kalman.state.name, kalman.estimate.offset_us))
    assert seen == [
        ("TENTATIVE", -5000),
        ("TENTATIVE", 1000),
        ("TRACKING", 1000),
        ("SUSPECT", 1000),
        ("TRACKING", 1000),
        ("SUSPECT", 1000),
        ("SUSPECT", 1000),
        ("TRACKING", 8000),
    ]


def test_a_blunt_measurement_counts_little_and_repeats_do_not_shrink_the_error():
    kalman = OffsetFilter(drifts=False)
    for index, one in enumerate([*[measured(1000)] * 10, measured(3000, error_us=3000)]):
        kalman.see(index * 40_000, one)
    assert kalman.estimate.offset_us == pytest.approx(1000, abs=5)
    assert kalman.estimate.error_us == pytest.approx(100, abs=5)


@pytest.mark.parametrize("periods", [-0.4, 0, 0.4])
def test_an_offset_in_range_is_known_after_a_few_pairs(periods):
    found = estimates(recording(90, round(-periods * INTERVAL_US)))
    assert found[4] is None
    assert all(abs(one.offset_us - periods * INTERVAL_US) < one.error_us < 0.1 * INTERVAL_US for one in found[7:])


@pytest.mark.parametrize("periods", [-2, 0.7])
def test_an_offset_out_of_range_gives_no_estimate(periods):
    assert not any(estimates(recording(40, round(periods * INTERVAL_US))))


def test_the_estimate_waits_for_motion_and_outlasts_it():
    assert not any(estimates(recording(30, still=range(30))))
    found = estimates(recording(300, -5000, still=range(30, 300)))
    assert found[30] and set(found[30:]) == {found[30]}


def test_few_frames_are_looked_at():
    images = []
    estimates(recording(640), on_sensor=lambda image: images.append(image) or image)
    assert 10 <= len(images) <= 60


@pytest.mark.parametrize("gap", [Break("cut"), EventLoss()], ids=str)
def test_no_measurement_spans_a_gap(gap):
    assert not any(estimates(one for index, p in enumerate(recording(30)) for one in ([p] if index % 8 else [gap, p])))


def test_frames_that_repeat_a_time_are_survived():
    assert not any(estimates(replace(p, t_us=0) if isinstance(p, Frame) else p for p in recording(12)))


@pytest.mark.parametrize("clip", ["davis346.aedat4", "ecd_slider_depth"])
def test_a_real_sensor_s_latency_is_tracked(recordings, clip):
    packets = list(open_recording(recordings / clip).packets())
    whole, tracked = find_offset(packets), estimates(packets)[-1]
    assert 0 < tracked.offset_us == pytest.approx(whole.offset_us, abs=0.05 * whole.interval_us)
