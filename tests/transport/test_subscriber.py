import asyncio
import contextlib
import pickle
import subprocess
import sys
import threading
import time
from dataclasses import replace

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.errors import ProductError
from a2of_stream.packets import Frame
from a2of_stream.transport import protocol, receiver
from a2of_stream.transport.inbox import Pacer
from a2of_stream.transport.subscriber import Subscriber

HEADER = {
    "version": 1,
    "stream": "a",
    "seq": 0,
    "t_us": 0,
    "unix_us": 0,
    "sent_unix_us": 0,
    "interpolated": False,
    "width": 3,
    "height": 2,
    "encoding": "mono8",
    "degraded": None,
}


def message(payload=bytes(6), topic=b"frame/raw", **fields):
    return [topic, msgpack.packb(HEADER | fields), payload]


@pytest.fixture
def bare_publisher(stack):
    """Binds a plain socket, and returns it once a subscriber has asked for frames."""
    context = stack.enter_context(zmq.Context())

    def bare_publisher(endpoint):
        socket = stack.enter_context(context.socket(zmq.XPUB))
        socket.linger, socket.rcvtimeo, socket.xpub_verbose = 0, 20_000, True
        socket.bind(endpoint)
        while not socket.recv().startswith(b"\x01frame"):
            pass
        return socket

    return bare_publisher


def test_frames_arrive_bit_for_bit_and_the_loop_ends_with_the_stream(endpoint, publish, subscribe, numbered):
    subscriber = subscribe(endpoint, flow=True)  # before there is a publisher
    publisher = publish(endpoint)
    publisher.wait_for_subscriber()
    sent = [numbered(0, (5, 7)), numbered(1, (5, 7)), numbered(2, (300, 400, 3))]
    flow = np.linspace(-9, 9, 5 * 7 * 4, dtype=np.float16).reshape(5, 7, 4)
    for frame in sent:
        publisher.write(replace(frame, flow=flow if frame is sent[1] else None))
    publisher.report({"backend": "torch"})
    publisher.close()
    publisher.close()
    frames = [pickle.loads(pickle.dumps(frame)) for frame in subscriber]
    assert [(frame.t_us, frame.interpolated) for frame in frames] == [(0, False), (5000, True), (10_000, True)]
    assert all(np.array_equal(got.image, frame.image) for got, frame in zip(frames, sent))
    assert frames[0].flow is None and np.array_equal(frames[1].flow, flow)
    assert (subscriber.status["backend"], subscriber.status["final"], subscriber.lost) == ("torch", True, 0)


@pytest.mark.parametrize("colour", [(200, 30, 90), 120])
def test_jpeg_keeps_colour_order_and_grey(colour, publish, subscribe):
    publisher = publish()
    subscriber = subscribe(publisher.endpoint, jpeg=True)
    publisher.wait_for_subscriber()
    image = np.full((33, 47, *np.shape(colour)), colour, np.uint8)
    publisher.write(Frame(image, 0))
    decoded = subscriber.receive().image
    assert decoded.shape == image.shape and np.abs(decoded.astype(int) - image).max() <= 2


def test_newest_is_fresh_after_a_long_stall(publish, subscribe, numbered, until):
    publisher = publish(lossless=True)
    subscriber = subscribe(publisher.endpoint, newest=True)
    publisher.wait_for_subscriber()
    for number in range(300):
        publisher.write(numbered(number, (260, 346)))
    publisher.close()
    until(lambda: subscriber.status and not subscriber._receiver._thread.is_alive())
    assert [frame.seq for frame in subscriber] == [299]
    assert (subscriber.skipped, subscriber.lost) == (299, 0)


def test_the_pacer_spaces_bursts_evenly_and_recovers_from_a_hiccup():
    pacer, dues = Pacer(), []
    for pair in range(100):
        arrival_s = max(7 + 0.04 * (pair + 1) + 0.003 * (pair % 3), 8.5 if pair >= 25 else 0)
        dues += [pacer.due_s("a", 5000 * (8 * pair + step + 1), arrival_s) for step in range(8)]
    assert np.diff(dues[24:200]) == pytest.approx(0.005) and np.diff(dues[-100:]) == pytest.approx(0.005)
    assert dues[-1] - arrival_s < 0.045
    assert pacer.due_s("b", 10**9, 20.0) == 20.0


def test_paced_frames_never_come_early(publish, subscribe, numbered):
    publisher = publish()
    subscriber = subscribe(publisher.endpoint, pace=True)
    publisher.wait_for_subscriber()
    start_s = time.monotonic()
    for number in range(0, 40, 10):
        publisher.write(numbered(number))
    for _ in range(4):
        frame = subscriber.receive()
        assert time.monotonic() - start_s >= frame.t_us / 1e6


def test_a_time_out_leaves_the_subscriber_usable(ipc, publish, subscribe, numbered):
    subscriber = subscribe(ipc, timeout_s=0.05)
    with pytest.raises(TimeoutError, match="is a pipeline running there"):
        next(subscriber)
    publisher = publish(ipc)
    publisher.wait_for_subscriber()
    publisher.write(numbered(0))
    assert subscriber.receive(timeout_s=20).seq == 0
    subscriber.timeout_s = None
    threading.Timer(0.05, subscriber.close).start()
    assert list(subscriber) == []


def test_asyncio(publish, numbered):
    publisher = publish()

    async def produce():
        for number in range(5):
            publisher.write(numbered(number))
            await asyncio.sleep(0.005)
        publisher.close()

    async def consume():
        async with Subscriber(publisher.endpoint, timeout_s=20) as subscriber:
            with pytest.raises(TimeoutError):
                await subscriber.receive_async(timeout_s=0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(subscriber), 0.01)
            publisher.wait_for_subscriber()
            producing = asyncio.create_task(produce())
            numbers = [frame.seq async for frame in subscriber]
            await producing
            return numbers

    assert asyncio.run(consume()) == [0, 1, 2, 3, 4]


def test_it_survives_a_crash_and_counts_losses_in_each_stream(endpoint, bare_publisher, subscribe, until):
    subscriber = subscribe(endpoint)
    for stream, numbers in [("a", [7, 8, 11]), ("b", [0, 2])]:

        def bind():
            with contextlib.suppress(zmq.ZMQError):  # a port is released a moment after closing
                return bare_publisher(endpoint)

        socket = until(bind)
        for number in numbers:
            socket.send_multipart(message(stream=stream, seq=number))
            assert subscriber.receive().seq == number
        socket.close()
    assert (subscriber.lost, subscriber.restarts, subscriber.received) == (3, 1, 5)


def test_follow_goes_on_to_the_next_stream(ipc, publish, subscribe, numbered):
    subscriber = subscribe(ipc, follow=True)
    for _ in range(2):
        with publish(ipc) as publisher:
            publisher.wait_for_subscriber()
            publisher.write(numbered(0))
        assert next(subscriber).stream == publisher.stream


def test_a_subscriber_that_was_dropped_holds_no_replay_up(publish, numbered):
    publisher = publish(lossless=True)

    def replay():
        with publisher:
            publisher.wait_for_subscriber()
            for number in range(400):
                publisher.write(numbered(number, (260, 346)))

    thread = threading.Thread(target=replay, daemon=True)
    thread.start()
    assert next(Subscriber(publisher.endpoint, timeout_s=20)).seq == 0
    thread.join(20)
    assert not thread.is_alive()


def test_malformed_and_oversized_messages_are_passed_over(ipc, bare_publisher, subscribe, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_PAYLOAD_BYTES", 1 << 20)
    subscriber = subscribe(ipc)
    socket = bare_publisher(ipc)
    bad = [
        [b"frame/raw"],
        [b"frame/raw", b"\xc1", b""],
        [b"frame/raw", b"\x91" * 5000, b""],
        [b"frame/raw", b"\xdd\xff\xff\xff\xff", b""],
        [*message(), b"more"],
        message(bytes(5)),
        message(width=-3, height=-2),
        message(t_us="soon"),
        message(encoding="pickle"),
        message(version=2),
    ]
    for parts in [*bad, message(), message(seq=1, later_field=1)]:
        socket.send_multipart(parts)
    assert [subscriber.receive().seq for _ in range(2)] == [0, 1] and subscriber.malformed == len(bad)
    socket.send_multipart(message(bytes(2 << 20)))
    while socket.recv() != b"\x01frame/raw":
        pass
    socket.send_multipart(message(seq=2))
    assert subscriber.receive().seq == 2


def test_a_jpeg_that_is_damaged_or_larger_than_its_header_is_passed_over(ipc, bare_publisher, subscribe):
    subscriber = subscribe(ipc, jpeg=True)
    socket = bare_publisher(ipc)
    good, large = (protocol.encode_jpeg(np.zeros(shape, np.uint8), 85).tobytes() for shape in [(2, 3), (500, 500)])
    for number, payload in enumerate([large, good[: good.index(b"\xff\xc0") + 12], good]):
        socket.send_multipart(message(payload, b"frame/jpeg", encoding="jpeg", seq=number))
    frame = subscriber.receive()
    assert (frame.seq, frame.image.shape, subscriber.malformed) == (2, (2, 3), 2)


def test_a_newer_protocol_is_named(ipc, bare_publisher, subscribe, monkeypatch):
    monkeypatch.setattr(receiver, "_OTHER_VERSION_S", 0)
    subscriber = subscribe(ipc)
    bare_publisher(ipc).send_multipart(message(version=2))
    with pytest.raises(ProductError, match="version 2"):
        subscriber.receive()


anything = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.floats() | st.lists(st.none())


@given(st.dictionaries(st.sampled_from(list(HEADER)), anything, max_size=2), st.binary(max_size=8), st.binary())
def test_any_message_is_a_whole_frame_or_malformed(fields, payload, noise):
    for packed in (msgpack.packb(HEADER | fields), noise):
        with contextlib.suppress(protocol.MalformedMessage):
            frame = protocol.read_frame(protocol.unpack_header(packed), memoryview(payload))
            assert frame.image.shape == (frame.height, frame.width)


def test_a_subscriber_imports_nothing_heavy_and_lets_python_exit(ipc):
    program = (
        f"import sys; from a2of_stream.transport.subscriber import *; s = Subscriber('{ipc}'); print(*sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=True)
    assert {"torch", "cv2", "av", "pydantic"}.isdisjoint(result.stdout.split()) and not result.stderr
