"""The topics `events` and `imu`, and the intrinsics in `status`."""

import pickle
import threading
import time

import msgpack
import numpy as np
import pytest
import zmq

from a2of_stream.errors import InputError
from a2of_stream.packets import EventSlice, make_events, make_imu
from a2of_stream.transport import protocol, sensor_payloads
from a2of_stream.transport.sensor_inbox import SensorInbox
from tests.robot_clips import INTRINSICS

EVENTS = make_events([10**15 + 5, 10**15, 10**15 + 900], [0, 8191, 3], [8191, 0, 4], [True, False, True])
SAMPLES = make_imu([10**15], [[0.1, -9.8, 0.3]], [[1, 2, 3]])


def sliced(load=lambda: EVENTS, degraded=None):
    return EventSlice(load, (48, 64), 10**15 + 1000, degraded)


@pytest.fixture
def client(stack):
    context = stack.enter_context(zmq.Context())

    def client(publisher, *topics):
        socket = stack.enter_context(context.socket(zmq.SUB))
        socket.linger, socket.rcvhwm, socket.rcvtimeo = 0, 2, 20_000
        for topic in topics:
            socket.subscribe(topic)
        socket.connect(publisher.endpoint)
        publisher.wait_for_subscriber()
        return socket

    return client


def test_the_wire_holds_records_that_any_language_can_read(publish, client):
    publisher = publish(lossless=True)
    socket = client(publisher, "events", "imu")
    publisher.write_events(sliced(degraded="events missing"), 7)
    publisher.write_imu(SAMPLES, 7)
    (topic, header, payload), (imu_topic, imu_header, imu_payload) = socket.recv_multipart(), socket.recv_multipart()
    header, imu_header = msgpack.unpackb(header), msgpack.unpackb(imu_header)
    shared = {"version": 1, "stream": publisher.stream, "seq": 0, "t_us": 10**15, "unix_us": 10**15 + 7}
    assert header.pop("sent_unix_us") <= imu_header.pop("sent_unix_us") and (imu_topic, imu_header) == (b"imu", shared)
    assert header == shared | {"until_us": 10**15 + 1000, "width": 64, "height": 48, "degraded": "events missing"}
    assert topic == b"events"
    assert np.frombuffer(payload, "<u4,<u2,<u2").tolist() == [(5, 0, 0x8000 + 8191), (0, 8191, 0), (900, 3, 0x8004)]
    assert np.frombuffer(imu_payload, "<i8" + ",<f8" * 6).tolist() == [(10**15, 0.1, -9.8, 0.3, 1, 2, 3)]


def test_events_that_are_too_many_or_too_far_apart_for_one_message_are_split(monkeypatch):
    monkeypatch.setattr(sensor_payloads, "MAX_EVENTS", 3)
    for times_us in [-5, 1 << 33, 1 << 34], range(7):
        events = make_events(times_us, 1, 2, False)
        messages = list(sensor_payloads.pack_events(events, 1 << 35))
        parts = [sensor_payloads.read_events({"t_us": t_us}, packed.view(np.uint8)) for t_us, _, packed in messages]
        assert [event for part in parts for event in part.tolist()] == events.tolist() and max(map(len, parts)) <= 3
        assert [until_us for _, until_us, _ in messages] == [part["t_us"][-1] for part in parts[:-1]] + [1 << 35]


def test_no_event_is_touched_unless_someone_subscribes(publish, subscribe, numbered, until):
    publisher, loaded = publish(lossless=True), []
    subscriber = subscribe(publisher.endpoint)
    publisher.wait_for_subscriber()
    counted = sliced(lambda: loaded.append(1) or EVENTS)
    publisher.write_events(counted, 0)
    assert not loaded
    with pytest.raises(InputError, match="pass events=True"):
        subscriber.take_events()
    subscriber.set_events(True)
    until(lambda: publisher.write_events(counted, 0) or loaded)
    publisher.write(numbered(0))
    subscriber.receive()
    assert subscriber.take_events().tolist() == EVENTS.tolist()


def test_events_that_are_slow_to_pack_hold_no_frame_up_and_their_loss_shows(publish, subscribe, numbered, until):
    publisher, packing = publish(), threading.Event()
    subscriber = subscribe(publisher.endpoint, events=True, imu=True)
    publisher.wait_for_subscriber()
    for number in range(10):
        publisher.write_events(sliced(lambda: EVENTS if packing.wait(20) else None), 0)
        publisher.write_imu(SAMPLES, 0)
        publisher.write(numbered(number))
        assert subscriber.receive(5).seq == number
    packing.set()
    publisher.report({})
    dropped = until(lambda: subscriber.status)["events_dropped"]
    received = []
    until(lambda: received.extend(subscriber.take_events()) or len(received) == 3 * (10 - dropped))
    publisher.write_events(sliced(), 0)
    until(lambda: len(subscriber.take_events()))
    assert dropped >= 5 and subscriber.lost_batches == {"events": dropped, "imu": 0}
    assert len(subscriber.take_imu()) == 10 and subscriber.lost == 0


def test_a_stalled_client_of_everything_still_finds_two_pairs_of_frames(ipc, publish, client, numbered):
    publisher = publish(ipc, burst=4)
    socket = client(publisher, "frame/raw", "events", "imu")
    for number in range(80):
        if number % 4 == 0:
            publisher.write_events(sliced(), 0)
            publisher.write_imu(SAMPLES, 0)
            time.sleep(0.002)
        publisher.write(numbered(number, (720, 1280)))
    numbers = []
    while socket.poll(200):
        topic, header, _ = socket.recv_multipart()
        numbers += [msgpack.unpackb(header)["seq"]] * (topic == b"frame/raw")
    assert numbers[:16] == list(range(16)) and len(numbers) < 80


def test_a_late_subscribers_first_frame_has_its_intrinsics(publish, subscribe, numbered):
    publisher = publish()
    publisher.report({"camera_info": INTRINSICS.as_dict()})
    subscriber = subscribe(publisher.endpoint)
    publisher.wait_for_subscriber()
    publisher.write(numbered(0))
    publisher.write(numbered(1, (24, 32)))
    frame = pickle.loads(pickle.dumps(subscriber.receive()))
    assert frame.camera_info.as_dict() == subscriber.camera_info.as_dict() == INTRINSICS.as_dict()
    assert subscriber.receive().camera_info is None  # they are for another size


def test_a_new_stream_starts_afresh_and_malformed_messages_are_named():
    inbox, header = SensorInbox(), {"stream": "a", "seq": 5, "t_us": 0}
    inbox.put(b"imu", header, SAMPLES.tobytes())
    inbox.put(b"imu", header | {"stream": "b", "seq": 9}, SAMPLES.tobytes())
    assert len(inbox.take(b"imu", np.inf)) == 1 and inbox.lost_batches()["imu"] == 0
    for fields, payload in ({}, bytes(9)), ({"seq": None}, bytes(8)), ({"t_us": 2**64 - 1}, bytes(8)):
        with pytest.raises(protocol.MalformedMessage):
            inbox.put(b"events", header | fields, payload)
    for camera_info in 3, {"width": 64}, INTRINSICS.as_dict() | {"k": [{}] * 9}:
        with pytest.raises(protocol.MalformedMessage):
            protocol.read_camera_info({"camera_info": camera_info})
