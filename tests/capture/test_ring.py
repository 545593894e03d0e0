import multiprocessing
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.capture.encoding import decode, encode
from a2of_stream.capture.ring import RingReader, RingWriter, new_memory
from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, Trigger, UntimedFrame, make_events, no_events

FOREVER = 1 << 62


def ring(capacity_bytes):
    memory = new_memory()
    ends = RingWriter(memory, capacity_bytes), RingReader(memory)
    os.close(memory)
    return ends


def payload(index, size):
    return np.full(size, index % 251, np.uint8)


@given(st.lists(st.none() | st.integers(0, 250), max_size=80))
def test_every_record_is_read_whole_or_counted_as_lost(steps):
    writer, reader = ring(1000)
    sizes, accounted, unread_bytes = [], 0, 0
    for size in [*steps, None]:
        if size is not None:
            writer.write(len(sizes), 1, b"x", payload(len(sizes), size))
            sizes.append(size)
            unread_bytes += 41 + size
            continue
        for record in reader.read(FOREVER):
            assert record.overtaken == (record.lost_before > 0)
            assert not record.overtaken or unread_bytes > 1000
            accounted += record.lost_before
            assert record.stamp_ns == accounted
            assert np.array_equal(record.payload, payload(accounted, sizes[accounted]))
            accounted += 1
        assert accounted == len(sizes)
        unread_bytes = 0


def test_later_records_wait():
    writer, reader = ring(1000)
    for stamp_ns in (1, 2, 3):
        writer.write(stamp_ns, 1, b"", payload(0, 1))
    assert [record.stamp_ns for record in reader.read(2)] == [1, 2]
    assert [record.stamp_ns for record in reader.read(3)] == [3]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_racing_writer_never_tears_a_record():
    writer, reader = ring(1 << 20)

    def write():
        for index in range(6000):
            writer.write(index, 1, b"", payload(index, 200_000))

    process = multiprocessing.get_context("fork").Process(target=write)
    process.start()
    last = -1
    while last < 5999:
        for record in reader.read(FOREVER):
            assert record.stamp_ns == last + 1 + record.lost_before
            assert (record.payload == record.stamp_ns % 251).all()
            last = record.stamp_ns
    process.join()


@pytest.mark.parametrize(
    "packet",
    [
        Frame(np.arange(24, dtype=np.uint8).reshape(2, 4, 3)[..., ::-1], np.int64(1 << 55)),
        UntimedFrame(np.eye(3, dtype=np.uint8), 5, 7, None),
        EventBatch(make_events([1, 2], [3, 4], [5, 6], [0, 1]), 9, 11),
        EventBatch(no_events(), -4),
        Trigger(3, np.True_),
        Break("loop"),
        EventLoss(),
    ],
)
def test_packets_survive_the_ring(packet):
    writer, reader = ring(1000)
    writer.write(0, *encode(packet))
    (record,) = reader.read(0)
    copy = decode(record.label, record.payload)
    assert type(copy) is type(packet)
    assert all(np.array_equal(getattr(copy, name), getattr(packet, name)) for name in packet.__slots__)
