import pytest

from a2of_stream.pipeline.governor import PAIR_COST, Governor

INTERVAL_S = 0.04


def simulate(frame_s, pairs=400, cost=lambda made: made + PAIR_COST, max_delay_s=0.25):
    """How many frames each pair got, and how late its second frame went out."""
    governor, free_at_s, history = Governor(max_delay_s), 0.0, []
    for index in range(pairs):
        late_s = max(0.0, free_at_s - index * INTERVAL_S)
        made = governor.allowed(7, INTERVAL_S, late_s)
        took_s = cost(made) * frame_s(index) if made else 0
        if made:
            governor.observe(made, took_s)
        free_at_s = index * INTERVAL_S + late_s + took_s
        history.append((made, late_s + took_s))
    return zip(*history)


@pytest.mark.parametrize(("frame_s", "fitting"), [(0.001, 7), (0.01, 3), (0.02, 1)])
def test_it_makes_as_many_as_fit(frame_s, fitting):
    made, delays_s = simulate(lambda _: frame_s, 2000)
    assert made.count(fitting) > 1980 and sorted(delays_s)[1980] < INTERVAL_S and max(made) <= fitting + 1


def test_it_finds_a_frame_that_fills_a_batch():
    def in_twos(made):
        return 8 + made // 2 * 8.5 + made % 2 * 7.5

    made, _ = simulate(lambda index: 0.00112 if index < 60 else 0.001, cost=in_twos)
    assert made[20:60].count(5) > 35 and made[200:].count(6) > 190


def test_a_trial_keeps_to_the_limit():
    made, delays_s = simulate(lambda _: 0.005, max_delay_s=0.02)
    assert set(made[1:]) == {3} and max(delays_s) <= 0.02


def test_an_engine_too_slow_for_every_pair_serves_some():
    made, delays_s = simulate(lambda _: 0.07)
    assert 0.3 < sum(made) / len(made) < 0.4 and max(delays_s) <= 0.25


def test_an_engine_too_slow_for_the_limit_is_only_tried_now_and_then():
    made, delays_s = simulate(lambda _: 0.6)
    assert sum(made) <= 5 and sorted(delays_s)[len(delays_s) // 2] == 0


def test_it_recovers_from_a_stall():
    made, _ = simulate(lambda index: 0.3 if index == 50 else 0.001)
    assert made[51] == 0 and set(made[-100:]) == {7}
