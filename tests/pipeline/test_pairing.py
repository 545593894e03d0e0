import cv2
import numpy as np
import pytest

from a2of_stream import open_recording
from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, no_events
from a2of_stream.pipeline.pairing import EVENTS_TIMEOUT_US, Pairing
from a2of_stream.pipeline.scene_cuts import CutFinder

IMAGE = np.zeros((8, 8), np.uint8)


def until(t_us):
    return EventBatch(no_events(), t_us)


def pairs_of(*packets):
    pairing, pairs = Pairing(), []
    for packet in packets:
        pairing.push(Frame(IMAGE, packet) if isinstance(packet, int) else packet)
        pairs += filter(None, [pairing.take()])
    return pairs


def started():
    pairing = Pairing()
    for packet in (until(100_000), Frame(IMAGE, 100_000, host_us=0), Frame(IMAGE, 140_000, host_us=7)):
        pairing.push(packet)
    assert pairing.take(7).first is None
    return pairing


def test_a_live_pair_waits_for_its_events():
    pairing = started()
    assert pairing.take(8) is None and pairing.spent_until_us() == 100_000
    pairing.push(until(141_000))
    pair = pairing.take(9)
    assert (pair.first.t_us, pair.second.t_us, pair.degraded) == (100_000, 140_000, None)
    assert pairing.spent_until_us() == 140_000


def test_a_time_out_closes_it_and_a_silent_sensor_is_not_waited_for():
    pairing = started()
    assert pairing.take(7 + EVENTS_TIMEOUT_US).degraded == "events late"
    for t_us in (180_000, 220_000):
        pairing.push(Frame(IMAGE, t_us, host_us=t_us))
    assert [pairing.take(230_000).degraded for _ in range(2)] == ["events late", "events missing"]


def test_only_the_pairs_that_lost_events_say_so():
    pairs = pairs_of(until(5), 0, until(15), 10, EventLoss(), until(25), 20, until(35), 30, until(45), 40)
    assert [pair.degraded for pair in pairs] == [None, None, "events missing", "events missing", None]


def test_nothing_is_made_across_a_gap_a_break_or_a_new_size():
    pairs = pairs_of(0, 10, 20, 50, 60, 100, 110, Break("clock reset"), 120, Frame(IMAGE[:4], 130))
    causes = {pair.second.t_us: pair.cause for pair in pairs if pair.first is None}
    assert causes == {0: None, 100: "camera gap", 120: "clock reset", 130: "frame size change"}


def test_a_camera_that_slows_down_for_good_is_followed():
    assert pairs_of(*range(0, 100, 10), *range(200, 1000, 100))[-4].first is not None


def test_events_are_let_go_while_no_frames_come():
    pairing = started()
    pairing.take()
    pairing.push(until(60_000_000))
    assert pairing.spent_until_us() == 58_000_000


def picture(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (10, 16, 3), np.uint8)
    return cv2.resize(coarse, (480, 300), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("seed", range(5))
def test_a_cut_is_told_from_a_jolt_and_from_a_change_of_light(seed):
    finder, scene = CutFinder(), picture(seed)
    still, jolted = scene[:240, :320], scene[30:270, 50:370]
    images = [still, still, jolted, jolted, jolted // 2, jolted // 2, picture(seed + 9)[:240, :320]]
    assert [finder.is_sudden_change(image) for image in images] == [False] * 6 + [True]


@pytest.mark.parametrize("name", ["davis346.aedat4", "ecd_slider_depth", "timelens_example"])
def test_real_footage_has_no_cuts_even_at_a_quarter_of_its_rate(recordings, name):
    finder = CutFinder()
    assert not any(
        finder.is_sudden_change(frame.image) for frame in list(open_recording(recordings / name).frames())[::4]
    )
