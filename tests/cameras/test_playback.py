import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.cameras.playback import in_short_batches, time_of
from a2of_stream.packets import EventBatch, Frame, Trigger, join_events, make_events


@given(st.lists(st.integers(1, 40_000), max_size=50), st.lists(st.integers(1, 40_000), max_size=5))
def test_a_long_batch_comes_in_steps_of_2_ms_with_nothing_lost_or_early(times_us, edges_us):
    events = make_events(times_us, *[np.zeros(len(times_us), int)] * 3)
    triggers, frame = [Trigger(t_us, True) for t_us in sorted(edges_us)], Frame(np.zeros((2, 2), np.uint8), 39_000)
    *timed, last = in_short_batches([EventBatch(events[:0], 0), *triggers, EventBatch(events, 40_000), frame])
    batches = [x for x in timed if isinstance(x, EventBatch)]
    assert last is frame and [x for x in timed if isinstance(x, Trigger)] == triggers
    assert [x.until_us for x in batches] == list(range(0, 40_001, 2000)) and timed == sorted(timed, key=time_of)
    assert all((x.events["t_us"] <= x.until_us).all() for x in batches)
    assert np.array_equal(join_events([x.events for x in batches]), events)
