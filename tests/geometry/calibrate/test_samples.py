import numpy as np

from a2of_stream.geometry.calibrate.samples import Sampler
from a2of_stream.packets import EventBatch, Frame, make_events


def changes(times_us, ons, offsets_us):
    """Of one pixel, between frames at 10 and 20 ms."""
    sampler = Sampler((8, 8))
    sampler.add(EventBatch(make_events(np.array(times_us), 3, 2, np.array(ons)), 40_000))
    for t_us, grey in (10_000, 0), (20_000, 200):
        sampler.add(Frame(np.eye(8, dtype=np.uint8) * grey, t_us))
    found = np.array(sampler.finish()[0].level_changes(offsets_us))
    assert np.count_nonzero(found) == np.count_nonzero(found[:, 2, 3])
    return found[:, 2, 3].tolist()


def test_a_steady_rise_is_counted_at_any_offset():
    assert changes(range(500, 40_000, 1000), True, [7000, -7000, 0]) == [10, 10, 10]


def test_a_turn_counts_the_level_that_is_passed_in_silence():
    """Two OFF events lie between the frames, and the pixel has crossed three levels."""
    times_us, ons = [1000, 2000, 17_000, 19_000, 21_000], [True, True, False, False, False]
    assert changes(times_us, ons, [0]) == [-3]
