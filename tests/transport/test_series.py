"""Predicted frames, the camera's frames, and the confidence that goes with a frame."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from a2of_stream.errors import InputError
from a2of_stream.transport import protocol


@pytest.fixture
def listening(until):
    return lambda publisher, *topics: until(lambda: publisher._channel.topics() >= set(topics))


@pytest.mark.parametrize("jpeg", [False, True])
def test_each_series_keeps_to_its_own_subscribers(jpeg, publish, subscribe, numbered, listening):
    def new(number, sure, **fields):
        frame = numbered(number)
        return replace(frame, confidence=np.full((48, 64), sure, np.uint8) if frame.interpolated else None, **fields)

    publisher = publish(lossless=True)
    usual, predicted, camera = (
        subscribe(publisher.endpoint, jpeg=jpeg, confidence=True, **series)
        for series in ({}, {"predicted": True}, {"camera": True})
    )
    listening(publisher, *(series.jpeg if jpeg else series.raw for series in protocol.SERIES))
    for number in range(3):
        publisher.write_camera(numbered(4 * number))
        publisher.write(new(number, 10 + number, warped=number == 2))
        publisher.write(new(number + 4, 20 + number, predicted_from_us=20_000, degraded="stale"))
    publisher.report({"mode": "both"})
    publisher.close()

    def seen(subscriber):
        frames = [pickle.loads(pickle.dumps(frame)) for frame in subscriber]
        assert [frame.seq for frame in frames] == [0, 1, 2] and subscriber.lost == subscriber.malformed == 0
        return [
            (f.t_us, f.method, f.predicted_from_us, f.confidence is not None and f.confidence[5, 7]) for f in frames
        ]

    assert seen(usual) == [(0, "captured", None, False), (5000, "network", None, 11), (10_000, "warp", None, 12)]
    assert seen(predicted) == [
        (20_000, "captured", 20_000, False),
        (25_000, "network", 20_000, 21),
        (30_000, "network", 20_000, 22),
    ]
    assert seen(camera) == [(t_us, "captured", None, False) for t_us in (0, 20_000, 40_000)]


def test_confidence_is_wanted_only_while_subscribed_to(publish, subscribe, until, listening):
    publisher = publish()
    subscriber = subscribe(publisher.endpoint)
    listening(publisher, b"frame/raw")
    assert not publisher.wants_confidence
    subscriber.set_confidence(True)
    until(lambda: publisher.wants_confidence)
    subscriber.set_confidence(False)
    until(lambda: not publisher.wants_confidence)


def test_a_lossless_stream_waits_for_a_subscriber_of_predicted_frames_alone(publish, subscribe, numbered):
    publisher = publish(lossless=True, burst=2)

    def replay():
        with publisher:
            publisher.wait_for_subscriber()
            for number in range(200):
                publisher.write(replace(numbered(number), predicted_from_us=0))
                publisher.write(numbered(number))
                publisher.write(numbered(number))

    with ThreadPoolExecutor() as pool:
        replaying = pool.submit(replay)
        subscriber = subscribe(publisher.endpoint, predicted=True)
        assert [frame.t_us for frame in subscriber] == list(range(0, 1_000_000, 5000))
        replaying.result()
    assert subscriber.lost == 0


def test_a_predicted_jpeg_does_not_wait_for_a_pairs_burst(publish, subscribe, numbered, listening, monkeypatch):
    go_on, encode = threading.Event(), protocol.encode_jpeg
    prediction = replace(numbered(9), predicted_from_us=0)

    def encode_slowly(image, quality):
        assert image is prediction.image or go_on.wait(20)
        return encode(image, quality)

    monkeypatch.setattr(protocol, "encode_jpeg", encode_slowly)
    publisher = publish()
    usual = subscribe(publisher.endpoint, jpeg=True)
    predicted = subscribe(publisher.endpoint, jpeg=True, predicted=True, newest=True)
    listening(publisher, b"frame/jpeg", b"predicted/jpeg")
    for frame in [*map(numbered, range(8)), prediction]:
        publisher.write(frame)
    assert predicted.receive(timeout_s=10).t_us == prediction.t_us
    go_on.set()
    assert usual.receive().t_us == 0


def test_asking_for_predicted_frames_where_there_are_none_is_explained(publish, subscribe, listening):
    publisher = publish()
    subscriber = subscribe(publisher.endpoint, predicted=True)
    listening(publisher, b"predicted/raw", b"status")
    publisher.report({"mode": "interpolate"})
    with pytest.raises(InputError, match="set `mode: predict` or `mode: both`"):
        subscriber.receive()


def test_frames_of_an_earlier_release_get_a_method():
    header = {"version": 1, "stream": "a", "seq": 0, "t_us": 0, "unix_us": 0, "sent_unix_us": 0, "encoding": "mono8"}
    headers = [header | {"width": 1, "height": 1, "interpolated": new} for new in (False, True)]
    assert [protocol.read_frame(header, memoryview(b"x")).method for header in headers] == ["captured", "network"]
