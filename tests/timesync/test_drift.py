import tracemalloc
from itertools import islice

import numpy as np
import pytest

from a2of_stream.packets import REORDER_US, EventBatch, Frame
from a2of_stream.recordings.merge import merge_by_time
from a2of_stream.timesync.drift import DriftFollower
from a2of_stream.timesync.offset import find_offset, with_offset
from tests.timesync.rig import INTERVAL_US, recording


def followed(frames, late=0.0, drift_ppm=0.0, jump_at=np.inf, stride=1, **details):
    """The follower, and the corrected packets in the order of a reader's."""

    def late_us(t_us):
        return (late - (t_us >= jump_at * INTERVAL_US) * 0.9) * INTERVAL_US + t_us * drift_ppm / 1e6

    def read():
        stamped = (p for p in recording(frames, late_us, stride, **details) if isinstance(p, Frame))
        return merge_by_time(stamped, (p for p in recording(frames, **details) if isinstance(p, EventBatch)))

    follower = DriftFollower(find_offset(read(), stride=stride), stride=stride)
    return follower, with_offset(read(), follower.see)


def errors(packets, stride=1):
    """Of each frame's time, in intervals. The times rise, and each frame follows its events."""
    times_us, until_us, early = [], -np.inf, []
    for packet in packets:
        if isinstance(packet, Frame):
            times_us.append(packet.t_us)
            early.append(until_us <= packet.t_us + REORDER_US)
        else:
            until_us = packet.until_us
    assert np.diff(times_us).min() > 0 and not any(early[:-1])
    return np.array(times_us) / INTERVAL_US - stride * np.arange(len(times_us))


def test_ten_minutes_of_drift_stay_within_a_tenth_of_an_interval():
    follower, packets = followed(18_000, late=3, drift_ppm=100)
    assert np.abs(errors(packets)).max() < 0.1
    assert follower.track.drift_ppm == pytest.approx(-100, abs=10)


def test_drift_is_followed_from_every_fourth_frame_and_across_a_still_stretch():
    _, packets = followed(6000, late=-2, drift_ppm=-100, stride=4, still=range(2500, 5500))
    assert np.abs(errors(packets, 4)).max() < 0.1


def test_a_wrong_frame_rate_is_followed():
    """30 frames a second for 29.97."""
    _, packets = followed(1500, drift_ppm=-1000)
    found = np.abs(errors(packets))
    assert found.max() < 0.3 and found[500:].max() < 0.1


@pytest.mark.parametrize("speed", [1.0, 0.3])
def test_a_synchronised_recording_keeps_every_time(speed):
    follower, packets = followed(1500, speed=speed, still=range(400, 900))
    assert not errors(packets).any() and not follower.following


def test_an_offset_without_drift_stays_one_number():
    assert np.ptp(errors(followed(1000, late=1.5)[1])) < 1e-9


def test_a_still_start_is_corrected_once_something_moves():
    found = errors(followed(1000, late=2, still=range(900))[1])
    assert (found[:900] == 2).all() and np.abs(found[950:]).max() < 0.1


def test_a_jump_of_the_frames_clock_is_followed():
    found = np.abs(errors(followed(600, jump_at=300)[1]))
    assert not found[:300].any() and found[400:].max() < 0.1


def test_equal_packets_give_equal_times_in_bounded_memory():
    first, second = (followed(10**9, late=1, drift_ppm=500)[1] for _ in range(2))
    times_us = [[p.t_us for p in islice(packets, 1500) if isinstance(p, Frame)] for packets in (first, second)]
    assert times_us[0] == times_us[1] and len(set(np.diff(times_us[0]))) > 1
    tracemalloc.start()
    passed_bytes = sum(p.events.nbytes for p in islice(first, 3000) if isinstance(p, EventBatch))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < passed_bytes / 5


def test_frames_that_outlast_the_events_are_not_held():
    packets = (p for p in recording(10**9) if isinstance(p, Frame) or p.until_us < 5 * INTERVAL_US)
    moved = with_offset(packets, lambda _: 2 * INTERVAL_US)
    assert [p.t_us // INTERVAL_US for p in islice(moved, 24) if isinstance(p, Frame)] == list(range(2, 22))
