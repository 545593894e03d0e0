import pytest

from a2of_stream.live.governor import PAIR_COST, Governor

INTERVAL_S = 0.04


def simulate(frame_s, pairs=400):
    """How many frames each pair got, and how late its second frame went out."""
    governor, free_at_s, history = Governor(0.25), 0.0, []
    for index in range(pairs):
        late_s = max(0.0, free_at_s - index * INTERVAL_S)
        made = governor.allowed(7, INTERVAL_S, late_s)
        took_s = (made + PAIR_COST) * frame_s(index) if made else 0
        if made:
            governor.observe(made, took_s)
        free_at_s = index * INTERVAL_S + late_s + took_s
        history.append((made, late_s + took_s))
    return zip(*history)


@pytest.mark.parametrize(("frame_s", "fitting"), [(0.001, 7), (0.01, 3), (0.02, 1)])
def test_it_makes_as_many_as_fit(frame_s, fitting):
    made, delays_s = simulate(lambda _: frame_s)
    assert set(made[1:]) == {fitting} and max(delays_s) < INTERVAL_S


def test_an_engine_too_slow_for_every_pair_serves_some():
    made, delays_s = simulate(lambda _: 0.07)
    assert 0.3 < sum(made) / len(made) < 0.4 and max(delays_s) <= 0.25


def test_an_engine_too_slow_for_the_limit_is_only_tried_now_and_then():
    made, delays_s = simulate(lambda _: 0.6)
    assert sum(made) <= 5 and sorted(delays_s)[len(delays_s) // 2] == 0


def test_it_recovers_from_a_stall():
    made, _ = simulate(lambda index: 0.3 if index == 50 else 0.001)
    assert made[51] == 0 and set(made[-100:]) == {7}
