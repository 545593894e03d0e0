from itertools import accumulate, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.pipeline.schedule import ByFactor, ByRate

starts_us = st.integers(-(1 << 55), 1 << 55)


@given(starts_us, st.integers(1, 10**7), st.integers(1, 64), st.integers(0, 64))
def test_new_frames_are_evenly_spaced_inside_the_pair(t0_us, interval_us, factor, most):
    times_us = ByFactor(factor).times_us(t0_us, t0_us + interval_us, most)
    steps_us = np.diff([t0_us, *times_us, t0_us + interval_us])
    assert len(times_us) == min(factor - 1, most, interval_us - 1)
    assert steps_us.min() >= 1 and np.ptp(steps_us) <= 1


def shown_us(schedule, frames_us):
    shown = [frames_us[0]] * schedule.shows(frames_us[0])
    for t0_us, t1_us in pairwise(frames_us):
        shown += schedule.times_us(t0_us, t1_us, schedule.wanted(t0_us, t1_us)) + [t1_us] * schedule.shows(t1_us)
    return shown


@given(starts_us, st.lists(st.integers(5000, 90_000), min_size=1, max_size=30), st.floats(10, 2000))
def test_a_rate_gives_each_step_of_its_grid_once(start_us, intervals_us, fps):
    frames_us = list(accumulate(intervals_us, initial=start_us))
    places = [(t_us - start_us) * fps / 1e6 for t_us in shown_us(ByRate(fps), frames_us)]
    assert np.allclose(places, range(len(places)), atol=0.0101)
    assert len(places) >= sum(intervals_us) * fps / 1e6


def test_24_to_60_keeps_every_other_captured_frame():
    frames_us = [round(index * 1e6 / 24) for index in range(25)]
    shown = shown_us(ByRate(60), frames_us)
    assert len(shown) == 61 and sorted(set(shown) & set(frames_us)) == frames_us[::2]


@given(st.integers(0, 45))
def test_shed_frames_stay_on_the_grid_and_even(most):
    schedule = ByRate(1000)
    times_us = schedule.times_us(0, 40_500, most)
    assert min(most, 1) <= len(times_us) <= most
    assert not any(t_us % 1000 for t_us in times_us) and len(set(np.diff(times_us))) <= 1
