import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

from a2of_stream.common.settings import validate
from a2of_stream.errors import InputError
from a2of_stream.packets import Frame
from a2of_stream.transport import protocol
from a2of_stream.transport.publisher import PublisherSettings


@pytest.fixture
def plain(stack):
    """Makes a client in plain ZeroMQ."""
    context = zmq.Context()
    stack.callback(context.destroy, 0)
    sockets = []

    def plain(endpoint, *topics, kind=zmq.SUB):
        socket = context.socket(kind)
        sockets.append(socket)
        socket.rcvhwm, socket.rcvtimeo = 2, 20_000
        socket.connect(endpoint)
        for topic in topics:
            socket.subscribe(topic)
        return socket

    return plain


def read(socket):
    topic, header, payload = socket.recv_multipart()
    return topic, msgpack.unpackb(header), payload


def test_the_wire_holds_what_was_written(publish, plain, numbered):
    publisher = publish()
    socket = plain(publisher.endpoint, "")
    publisher.wait_for_subscriber()
    image = numbered(0, (6, 8, 3)).image[:, :, ::-1]  # not contiguous
    flow = np.arange(6 * 8 * 4, dtype=np.float16).reshape(6, 8, 4)
    before_us = time.time_ns() // 1000
    publisher.write(Frame(image, np.int64(2**62), True, "events missing", unix_us=12, flow=flow))
    (_, flow_header, flow_bytes), (topic, header, pixels), (_, jpeg_header, jpeg) = (read(socket) for _ in range(3))
    assert (topic, pixels) == (b"frame/raw", image.tobytes())
    assert before_us <= header.pop("sent_unix_us") <= time.time_ns() // 1000
    assert header == {
        "version": 1,
        "stream": publisher.stream,
        "seq": 0,
        "t_us": 2**62,
        "unix_us": 12,
        "interpolated": True,
        "method": "network",
        "width": 8,
        "height": 6,
        "encoding": "rgb8",
        "degraded": "events missing",
        "exposure_us": None,
    }
    assert (flow_header["shape"], flow_header["seq"], flow_bytes) == ([6, 8, 4], 0, flow.tobytes())
    assert (jpeg_header["encoding"], jpeg[:2]) == ("jpeg", b"\xff\xd8")
    publisher.report({"burst": 4, "rates": {"sent_fps": np.float32(2)}})
    topic, status, payload = read(socket)
    assert (topic, payload, status["rates"], status["final"]) == (b"status", b"", {"sent_fps": 2}, False)


def test_only_subscribed_topics_are_made(publish, plain, numbered, until, monkeypatch):
    encoded = []
    monkeypatch.setattr(protocol, "encode_jpeg", lambda *job: encoded.append(job) or b"")
    publisher = publish(lossless=True)
    plain(publisher.endpoint, "frame/raw")
    publisher.wait_for_subscriber()
    publisher.write(numbered(0))
    assert not encoded and not publisher.wants_flow
    socket = plain(publisher.endpoint, "f")
    until(lambda: publisher.wants_flow)
    publisher.write(numbered(1))
    assert len(encoded) == 1
    socket.close(0)
    until(lambda: not publisher.wants_flow)


def test_an_endpoint_in_use_is_refused_and_keeps_working(endpoint, publish, subscribe, numbered):
    first = publish(endpoint)
    with pytest.raises(InputError, match="already in use"):
        publish(endpoint)
    subscriber = subscribe(endpoint)
    first.wait_for_subscriber()
    first.write(numbered(3))
    assert subscriber.receive().t_us == 15_000


def test_an_ipc_path_never_replaces_a_file_and_is_removed_at_the_end(ipc, publish):
    path = Path(ipc.removeprefix("ipc://"))
    publish(ipc).close()
    assert not path.exists()
    path.write_text("notes")
    with pytest.raises(InputError, match="a file of that name exists"):
        publish(ipc)
    assert path.read_text() == "notes"
    with pytest.raises(InputError, match="cannot publish"):
        publish(f"{ipc}-missing/stream")


@pytest.mark.parametrize(
    "text", ["5555", "127.0.0.1:5555", "tcp://127.0.0.1", "tcp://127.0.0.1:70000", "udp://127.0.0.1:1", "ipc://", ""]
)
def test_a_misspelt_endpoint_is_explained(text):
    with pytest.raises(InputError, match=r"endpoint: .* write it like tcp://"):
        validate(PublisherSettings, {"endpoint": text}, "config")


def test_localhost_can_be_bound(publish, port):
    assert publish(f" tcp://localhost:{port} ").endpoint == f"tcp://127.0.0.1:{port}"


def test_lossless_gives_a_slow_subscriber_everything(endpoint, publish, plain, numbered):
    """The frames are small, so that the kernel holds many of them when the publisher is done."""
    publisher = publish(endpoint, lossless=True, burst=2)

    def replay():
        with publisher:
            publisher.wait_for_subscriber()
            for number in range(150):
                publisher.write(numbered(number))

    with ThreadPoolExecutor() as pool:
        replaying = pool.submit(replay)
        socket = plain(endpoint, "status")
        time.sleep(0.1)  # asking for status alone does not start it
        socket.subscribe("frame/raw")
        for number in range(150):
            time.sleep(0.5 if number == 120 else 0.001)
            assert read(socket)[2] == numbered(number).image.tobytes()
        assert read(socket)[1]["final"]
        replaying.result()  # although the subscriber is still connected


@pytest.mark.parametrize("frames", [10_000, 8], ids=["while writing", "while delivering"])
def test_ctrl_c_ends_a_replay_that_a_subscriber_holds_up(frames, ipc, plain, subscribe, stack):
    program = f"""
import numpy as np
from a2of_stream.packets import Frame
from a2of_stream.transport.publisher import Publisher, PublisherSettings
with Publisher(PublisherSettings(endpoint="{ipc}"), lossless=True) as publisher:
    publisher.wait_for_subscriber()
    for number in range({frames}):
        publisher.write(Frame(np.zeros((500, 500), np.uint8), number))
"""
    stalled, other = plain(ipc, ""), subscribe(ipc)
    process = stack.enter_context(subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    assert stalled.poll(20_000)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.4)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20)[1].endswith("KeyboardInterrupt\n")
    assert list(other) and other.status["final"]


def test_ctrl_c_never_tears_a_message(publish, plain, numbered, monkeypatch):
    publisher = publish()
    socket = plain(publisher.endpoint, "frame/raw", "status")
    publisher.wait_for_subscriber()
    send = zmq.Socket.send
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(zmq.Socket, "send", lambda *a, **k: (send(*a, **k), signal.raise_signal(signal.SIGINT)))
        publisher.write(numbered(0))
    publisher.close()
    assert [read(socket)[0] for _ in range(2)] == [b"frame/raw", b"status"]


def test_about_two_pairs_wait_for_a_stalled_client(ipc, publish, plain, numbered):
    publisher = publish(ipc, burst=32)
    publisher.write(numbered(0))
    socket = plain(ipc, "frame/raw")
    publisher.wait_for_subscriber()
    for number in range(1, 401):
        publisher.write(numbered(number, (260, 346)))
    publisher.report({})
    numbers = []
    while len(numbers) < 128 or socket.poll(200):
        numbers.append(read(socket)[1]["seq"])
    assert numbers[:128] == list(range(1, 129))
    assert len(numbers) < 160


def test_slow_jpeg_encoding_holds_nothing_up_and_spares_captured_frames(publish, plain, numbered, monkeypatch):
    go_on = threading.Event()
    monkeypatch.setattr(protocol, "encode_jpeg", lambda *_: go_on.wait(20) and b"")
    publisher = publish(burst=4)
    socket = plain(publisher.endpoint, "frame/jpeg")
    publisher.wait_for_subscriber()
    for number in range(32):
        publisher.write(numbered(number))
    go_on.set()
    sent = {read(socket)[1]["seq"] for _ in range(32 - publisher.jpeg_dropped)}
    assert publisher.jpeg_dropped > 10 and sent >= set(range(0, 32, 4))


def test_what_clients_send_does_no_harm(publish, plain, subscribe, numbered):
    publisher = publish()
    subscriber = subscribe(publisher.endpoint)
    odd = plain(publisher.endpoint, kind=zmq.XSUB)
    for message in [b"", b"\x02", b"\x00frame/raw", b"\x01" + b"x" * 300, b"\x01flowers", bytes(1 << 20)]:
        odd.send(message)
    publisher.wait_for_subscriber()
    assert not publisher.wants_flow
    publisher.write(numbered(0))
    assert subscriber.receive().seq == 0


def test_twenty_subscribers_with_one_stalled_and_one_reconnecting(endpoint, publish, subscribe, numbered, until):
    shape, burst, count = (260, 346), 8, 320
    publisher = publish(endpoint, burst=burst)
    *steady, stalled = (subscribe(endpoint) for _ in range(19))
    until(lambda: publisher.report({}) or all(subscriber.status for subscriber in [*steady, stalled]))
    publisher.wait_for_subscriber()
    done = threading.Event()

    def reconnect():
        connections = 0
        while not done.wait(0.01):
            with subscribe(endpoint):
                time.sleep(0.01)
            connections += 1
        return connections

    def check(subscriber):
        numbers = []
        for frame in subscriber:
            assert np.array_equal(frame.image, numbered(frame.seq, shape).image)
            numbers.append(frame.seq)
        return numbers

    with ThreadPoolExecutor(20) as pool:
        reconnecting, reading = pool.submit(reconnect), [pool.submit(check, subscriber) for subscriber in steady]
        try:
            for start in range(0, count, burst):
                for number in range(start, start + burst):
                    publisher.write(numbered(number, shape))
                # The camera's pace, on a machine of any speed: the steady subscribers are at most a pair behind.
                until(lambda: all(subscriber.received >= start for subscriber in steady))  # noqa: B023
        finally:
            done.set()
            publisher.close()
        assert [future.result() for future in reading] == [list(range(count))] * 18
        assert reconnecting.result() > 0
    late = check(stalled)
    assert [subscriber.lost for subscriber in steady] == [0] * 18
    assert late == sorted(late) and 2 * burst <= len(late) < count and len(late) + stalled.lost == count
