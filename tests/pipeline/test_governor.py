from collections import Counter

import pytest

from a2of_stream.pipeline.governor import COPY_COST, Choice, EngineCost, Governor

INTERVAL_S, PIXELS, SMALL = 0.04, 100_000, 10_000
ALL = Choice(7, 7)
PAIR_COST = 0.7  # in frames


def cost_of(key_s):
    return EngineCost((1 + PAIR_COST) * key_s, key_s)


def simulate(key_s, load=lambda _: 1, warp_s=0.0005, pairs=400, pixels=lambda _: PIXELS, max_delay_s=0.25):
    """What each pair got, and how late its second frame went out. The governor knows `key_s`, but not the `load`."""
    costs_s = {PIXELS: key_s, SMALL: key_s * SMALL / PIXELS}
    costs = {canvas: cost_of(each_s) for canvas, each_s in costs_s.items()}
    governor, free_at_s, history = Governor(max_delay_s, costs, PIXELS), 0.0, []
    for index in range(pairs):
        late_s, canvas = max(0.0, free_at_s - index * INTERVAL_S), pixels(index)
        frames, keys, *_ = choice = governor.choose(ALL, canvas, INTERVAL_S, late_s)
        engine_s = (keys + PAIR_COST) * costs_s[canvas] * load(index) if keys else 0
        host_s = ((frames - keys) * canvas / PIXELS + frames * COPY_COST) * warp_s
        if frames:
            governor.observe(choice, canvas, engine_s, host_s)
        free_at_s = index * INTERVAL_S + late_s + engine_s + host_s
        history.append((choice, late_s + engine_s + host_s))
    return zip(*history)


@pytest.mark.parametrize(("key_s", "keys"), [(0.001, 7), (0.005, 4), (0.009, 2), (0.015, 1), (0.07, 0), (0.6, 0)])
def test_the_rate_is_kept_with_as_many_key_frames_as_fit(key_s, keys):
    choices, delays_s = simulate(key_s)
    assert set(choices[20:]) == {Choice(7, keys)} and {x.frames for x in choices} == {7} and max(delays_s) < INTERVAL_S


def test_a_cost_that_changes_with_each_pair_is_known_ahead():
    choices, delays_s = simulate(0.009, pixels=lambda index: SMALL if index % 3 else PIXELS)
    assert set(choices[30::3]) == {Choice(7, 2)} and set(choices[1::3]) == {ALL} and max(delays_s) < INTERVAL_S


def test_it_follows_the_load_both_ways_and_sheds_nothing():
    choices, _ = simulate(0.003, load=lambda index: 3 if 100 <= index < 200 else 1)
    assert choices[99] == choices[230] == ALL and choices[150] == Choice(7, 2) and {x.frames for x in choices} == {7}


def test_a_network_that_was_given_up_is_tried_again_ever_more_rarely():
    choices, _ = simulate(0.005, load=lambda index: 10 if 10 <= index < 700 else 1, pairs=2000)
    assert 2 <= sum(x.keys > 0 for x in choices[50:700]) <= 6 and choices[-1] == Choice(7, 4)


def test_frames_are_shed_only_when_even_warps_are_too_slow():
    choices, delays_s = simulate(0.1, warp_s=0.01)
    assert Counter(choices).most_common(1)[0][0] == Choice(3, 0) and max(delays_s[50:]) < INTERVAL_S


def test_it_keeps_to_the_limit():
    choices, delays_s = simulate(0.005, max_delay_s=0.018)
    assert set(choices[20:]) == {Choice(7, 2)} and max(delays_s) <= 0.018


def test_it_recovers_from_a_stall():
    choices, _ = simulate(0.001, load=lambda index: 50 if index == 50 else 1)
    assert choices[51].frames == 0 and set(choices[70:]) == {ALL}


def test_frames_that_share_their_flow_are_counted_as_cheaper():
    def keys(key_flows):
        return (
            Governor(0.25, {PIXELS: cost_of(0.0043)}, PIXELS)
            .choose(Choice(7, 7, key_flows), PIXELS, INTERVAL_S, 0)
            .keys
        )

    assert (keys(None), keys(7), keys(1)) == (5, 5, 7)


@pytest.mark.parametrize(("key_s", "keys", "may_run_pwc"), [(0.002, 7, True), (0.003, 7, False), (0.005, 4, False)])
def test_pwc_net_is_given_up_before_a_key_frame_is(key_s, keys, may_run_pwc):
    governor = Governor(0.25, {PIXELS: cost_of(key_s)._replace(pwc_s=0.008)}, PIXELS)
    assert governor.choose(Choice(7, 7, None, True), PIXELS, INTERVAL_S, 0) == Choice(7, keys, None, may_run_pwc)


def test_it_takes_a_little_longer_where_that_spares_every_warp():
    def keys(key_s):
        return Governor(0.25, {PIXELS: cost_of(key_s)}, PIXELS).choose(ALL, PIXELS, INTERVAL_S, 0).keys

    assert (keys(0.004), keys(0.0045)) == (7, 4)
