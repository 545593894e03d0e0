from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.packets import Trigger
from a2of_stream.timesync.triggers import Exposures

PERIOD_US, PULSES = 10_000, 40


def exposures_of(edges):
    exposures = Exposures()
    for edge in sorted(edges, key=lambda edge: edge.t_us):
        exposures.see(edge)
    exposures.advance(PULSES * PERIOD_US + 1500)
    return exposures


def clean_edges(width_us, starts_rising=True):
    return [Trigger(n * PERIOD_US + end * width_us, starts_rising != end) for n in range(PULSES) for end in (0, 1)]


@given(
    width_us=st.integers(150, 4800).map(lambda half: 2 * half),
    starts_rising=st.booleans(),
    lost=st.sets(st.integers(20, 2 * PULSES - 1), max_size=4),
    echoes=st.dictionaries(st.integers(20, 2 * PULSES - 1), st.integers(1, 2000), max_size=4),
    rings=st.sets(st.integers(0, 2 * PULSES - 1)),
)
def test_lost_doubled_and_ringing_edges_leave_the_middles_right(width_us, starts_rising, lost, echoes, rings):
    edges = []
    for index, edge in enumerate(clean_edges(width_us, starts_rising)):
        if index not in lost:
            edges.append(edge)
            if index in rings:
                edges += [Trigger(edge.t_us + 5, not edge.rising), Trigger(edge.t_us + 9, edge.rising)]
            elif index in echoes:
                edges.append(
                    Trigger(edge.t_us + min(echoes[index], width_us // 2, (PERIOD_US - width_us) // 2), edge.rising)
                )
    middles_us = exposures_of(edges).middles_us(starts_rising, 0, None)
    assert middles_us[:PULSES] == [n * PERIOD_US + width_us // 2 for n in range(PULSES)]


def test_a_known_exposure_tells_the_polarity_unless_it_is_half_the_period():
    assert exposures_of(clean_edges(2000, False)).possible_starts(2000) == [False]
    assert exposures_of(clean_edges(5000)).possible_starts(5000) == [True, False]
    assert exposures_of(clean_edges(2000)).possible_starts(None) == [True, False]


def test_a_strobe_or_a_lone_edge_marks_the_start():
    for edges in (clean_edges(200), clean_edges(200)[::2]):
        exposures = exposures_of(edges)
        assert True in exposures.possible_starts(6000)
        assert exposures.middles_us(True, 0, 6000)[:2] == [3000, 13_000]


def test_a_wire_that_falls_silent_is_soon_given_up():
    exposures = exposures_of(clean_edges(2000))
    assert exposures.period_us == PERIOD_US
    exposures.advance((PULSES + 5) * PERIOD_US)
    assert exposures.period_us is None and exposures.middles_us(True, 0, None) == []
