import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from a2of_stream.events import cpu_store, cuda_store
from a2of_stream.events.ring import EventRing
from a2of_stream.events.tensor import event_tensors
from a2of_stream.packets import EventBatch, join_events, make_events

SIZE = (5, 7)


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    for store in (cpu_store.CpuStore, cuda_store.CudaStore):
        monkeypatch.setattr(store, "first_capacity", 8)
    monkeypatch.setattr(cuda_store, "CHUNK_EVENTS", (4, 32))


def reference(events, t0_us, t1_us, cuts_us):
    out = np.zeros((1 + len(cuts_us), 4, *SIZE), np.float32)
    for slot, end_us in enumerate([t1_us, *cuts_us]):
        for t_us, x, y, on in events.tolist():
            if t0_us < t_us <= end_us and y < SIZE[0] and x < SIZE[1]:
                out[slot, 1 - on, y, x] += 1
                out[slot, 3 - on, y, x] = max(out[slot, 3 - on, y, x], (t_us - t0_us) / (t1_us - t0_us))
    return out


def random_batch(rng, start_us, end_us, most):
    count = rng.integers(0, most)
    t_us = np.sort(rng.integers(start_us + 1, end_us + 1, count)) - rng.integers(0, 30, count)
    x, y = rng.integers(0, SIZE[1] + 1, count), rng.integers(0, SIZE[0] + 1, count)
    return EventBatch(make_events(t_us, x, y, rng.random(count) < 0.5), end_us)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 2**32), st.sampled_from([0, -5000, 1_700_000_000_000_000]), st.sampled_from([16, 61, 100_000]))
def test_ring_equals_the_reference_through_wraps_growth_and_overflow(device, seed, now_us, max_events):
    rng = np.random.default_rng(seed)
    ring, stack = EventRing(device, max_events), torch.empty(5, 4, *SIZE, device=device)
    pushed, t0_us = [], now_us
    for _ in range(8):
        for _ in range(rng.integers(1, 4)):
            pushed.append(random_batch(rng, now_us, now_us := now_us + int(rng.integers(40, 900)), 30))
            ring.push(pushed[-1])
        t1_us = now_us - int(rng.integers(0, 39))
        cuts_us = sorted(rng.integers(t0_us + 1, t1_us + 1, rng.integers(0, 5)).tolist())
        out = stack[: 1 + len(cuts_us)].fill_(9)
        whole = ring.fill(out, t0_us, t1_us, cuts_us)
        events = join_events([batch.events for batch in pushed])
        kept = reference(events[-max_events:], t0_us, t1_us, cuts_us)
        np.testing.assert_array_equal(out.cpu().numpy(), kept)
        np.testing.assert_array_equal(event_tensors(events[-max_events:], SIZE, t0_us, t1_us, cuts_us), kept)
        assert not whole or np.array_equal(kept, reference(events, t0_us, t1_us, cuts_us))
        assert whole or max_events < len(events)
        ring.release(t0_us := t1_us)


def test_overflow_is_counted_and_ends_with_the_storm():
    ring, out = EventRing(max_events=10), torch.empty(1, 4, *SIZE)
    assert ring.push(EventBatch(make_events(np.arange(1, 101), 0, 0, True), 100)) == 90
    assert not ring.fill(out, 0, 100, [])
    ring.release(100)
    assert ring.push(EventBatch(make_events([150], 1, 2, False), 200)) == 0
    assert ring.fill(out, 100, 200, [])
    assert out[0, :, 2, 1].tolist() == [0, 1, 0, 0.5]


def test_a_ring_that_cannot_grow_overwrites_its_oldest_events(cuda):
    ring, out = EventRing("cuda"), torch.empty(1, 4, *SIZE, device="cuda")
    cuda.free_bytes = 0
    assert ring.push(EventBatch(make_events(np.arange(1, 101), 0, 0, True), 100)) == 92
    cuda.free_bytes = 1 << 30
    assert not ring.fill(out, 0, 100, [])
    assert out[0, 0, 0, 0].item() == 8


def test_a_hot_pixel_does_not_overflow_half_precision(cuda, monkeypatch):
    monkeypatch.setattr(cuda_store.CudaStore, "first_capacity", 1 << 17)
    monkeypatch.setattr(cuda_store, "CHUNK_EVENTS", (1 << 17,))
    ring, out = EventRing("cuda"), torch.empty(1, 4, *SIZE, dtype=torch.float16, device="cuda")
    ring.push(EventBatch(make_events(np.arange(1, 70_001), 0, 0, True), 70_000))
    assert ring.fill(out, 0, 70_000, []) and out[0, :, 0, 0].tolist() == [60_000, 0, 1, 0]
