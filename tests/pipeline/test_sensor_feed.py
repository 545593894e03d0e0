from types import SimpleNamespace

from a2of_stream.geometry.mapping import Geometry, GeometrySettings
from a2of_stream.packets import EventBatch, EventLoss, FrameFormat, ImuBatch, Sink, make_events, make_imu
from a2of_stream.pipeline.sensor_feed import SensorFeed

GEOMETRY = Geometry(GeometrySettings(), FrameFormat(48, 64, 1), (48, 64))


class Keeper(Sink):
    def __init__(self):
        self.events, self.imu = [], []

    def write_events(self, events, unix_offset_us):
        self.events.append((events.load()["t_us"].tolist(), events.until_us, events.degraded, unix_offset_us))

    def write_imu(self, samples, unix_offset_us):
        self.imu.append(samples["t_us"].tolist())


def open_feed():
    sink, engine = Keeper(), SimpleNamespace(geometry=GEOMETRY)
    return SensorFeed([sink], engine, lambda t_us: t_us + 7), sink, engine


def batch(t_us):
    return EventBatch(make_events([t_us], 1, 1, True), t_us + 1)


def test_while_no_pair_comes_they_go_four_times_a_second():
    feed, sink, _ = open_feed()
    for t_us in range(0, 500_000, 100_000):
        feed.push(ImuBatch(make_imu([t_us], [[0, 0, 0]], [[0, 0, 0]])))
        feed.push(batch(t_us))
    assert sink.imu == [[0, 100_000, 200_000, 300_000]] and sink.events == [(sink.imu[0], 300_001, None, 7)]


def test_a_slice_says_when_events_before_it_are_missing():
    feed, sink, engine = open_feed()
    for t_us, geometry, marks in (1, GEOMETRY, [EventLoss()]), (2, GEOMETRY, []), (3, None, []), (4, GEOMETRY, []):
        engine.geometry = geometry
        for packet in *marks, batch(t_us):
            feed.push(packet)
        feed.flush()
    assert [(times_us, degraded) for times_us, _, degraded, _ in sink.events] == [
        ([1], "events missing"),
        ([2], None),
        ([4], "events missing"),
    ]
