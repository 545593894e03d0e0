"""ROS 1 and ROS 2 bags, with no ROS installed."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.recordings.contents import (
    Array,
    Chunk,
    Columns,
    Contents,
    EventTrack,
    FrameTrack,
    Reading,
    StoredFrame,
    checked_size,
    choose,
    damage,
    listed,
)
from a2of_stream.recordings.formats import ros_messages
from a2of_stream.recordings.formats.bag_exposures import with_exposures
from a2of_stream.recordings.formats.bag_storage import ERRORS, Bag
from a2of_stream.recordings.formats.ros_messages import Message
from a2of_stream.recordings.timestamps.host_stamps import on_trigger_pulses

_DAVIS_ARRAYS = {"dvs_msgs/EventArray", "dv_ros_msgs/EventArray"}
_ARRAYS = _DAVIS_ARRAYS | {"prophesee_event_msgs/EventArray"}
_PACKETS = {"event_camera_msgs/EventPacket", "event_array_msgs/EventArray"}
_IMAGES = {"sensor_msgs/Image": ros_messages.raw_image, "sensor_msgs/CompressedImage": ros_messages.compressed_image}
SAME_CLOCK_US = 1_000_000  # a packet stamped within this of its events shows that the host's clock is theirs
OFFSET_PACKETS = 500  # over which the least latency is taken, few enough to follow the clocks' drift


def read(path: Path, reading: Reading) -> Contents:
    bag, options = Bag(path), reading.options
    types = {topic: kind.replace("/msg/", "/") for topic, kind in bag.types.items()}

    def topic_of(kinds: set[str], wanted: str | None, what: str) -> str | None:
        topics = {topic: topic for topic, kind in types.items() if kind in kinds}
        if options.camera and not wanted and topics:
            topics = {topic: topic for topic in topics if options.camera in topic} or topics
        if topic := choose(topics, wanted, f"{what} topic", f"--{what}-topic", path):
            reading.details[f"{what} topic"] = f"{topic} ({types[topic]})"
        return topic

    event_topic = topic_of(_ARRAYS | _PACKETS, options.event_topic, "event") if reading.wants_events else None
    image_topic = topic_of(set(_IMAGES), options.image_topic, "image") if reading.wants_frames else None
    if not event_topic and not image_topic:
        held = listed(f"{topic} ({kind})" for topic, kind in types.items())
        raise InputError(f"{path} has no topic of {'events' if reading.wants_events else 'images'}; it has {held}")
    contents = Contents()
    events = _Events(bag, event_topic, types[event_topic] in _PACKETS) if event_topic else None
    if events:
        imu_topic = _imu_topic(types, events.topic, path, reading)
        chunks = partial(_chunks_with_imu, events, imu_topic) if imu_topic else events.chunks
        contents.events = EventTrack(chunks, events.size(), has_triggers=events.packed)
    if image_topic:
        to_image = _IMAGES[types[image_topic]]
        contents.frames = FrameTrack(
            partial(_frames, bag, image_topic, to_image, events if events and events.packed else None)
        )
        if types.get(exposure_topic := _beside(image_topic, "exposure")) == "std_msgs/Int32":
            contents.frames = with_exposures(contents.frames, bag, image_topic, exposure_topic)
        if types.get(info_topic := _beside(image_topic, "camera_info")) == "sensor_msgs/CameraInfo":
            contents.camera_info = lambda _: _camera_info(bag, info_topic, image_topic)
        if events and events.packed and _stamped_by_host(bag, image_topic, events):
            assert contents.events
            contents.frames = on_trigger_pulses(contents.frames, contents.events, path, reading)
        contents.one_clock = bool(events and _one_davis_driver(events, types[events.topic], image_topic))
    return contents


@dataclass
class _Events:
    bag: Bag
    topic: str
    packed: bool

    def size(self) -> tuple[int, int] | None:
        with damage(self.bag.path, *ERRORS):
            for _, data in self.bag.messages(self.topic):
                height, width = Message(data, self.bag.cdr).size()
                return checked_size(height, width, self.bag.path) if height or width else None
        return None

    def encoding(self) -> str:
        with damage(self.bag.path, *ERRORS):
            for _, data in self.bag.messages(self.topic):
                message = Message(data, self.bag.cdr)
                message.size()
                return ros_messages.packet_header(message)[1]
        return ""

    def decoder(self) -> Callable[[bytes], tuple[int, list[Chunk]]]:
        """Gives a message's stamp and what it holds."""
        packets = ros_messages.PacketDecoder(self.bag.path) if self.packed else None

        def decode(data: bytes) -> tuple[int, list[Chunk]]:
            message = Message(data, self.bag.cdr)
            message.size()
            return message.stamp_us, list(packets(message)) if packets else [ros_messages.event_array(message)]

        return decode

    def chunks(self) -> Iterator[Chunk]:
        decode = self.decoder()
        with damage(self.bag.path, *ERRORS):
            for _, data in self.bag.messages(self.topic):
                yield from decode(data)[1]


def _beside(topic: str, name: str) -> str:
    """A driver publishes in one namespace."""
    namespace, slash, _ = topic.removesuffix("/compressed").rpartition("/")
    return namespace + slash + name


def _imu_topic(types: dict[str, str], event_topic: str, path: Path, reading: Reading) -> str | None:
    """The event camera's own, or else the only one. Several are no reason to refuse the frames and events."""
    wanted = reading.options.imu_topic
    topics = {topic: topic for topic, kind in types.items() if kind == "sensor_msgs/Imu"}
    if not wanted:
        topics = {topic: topic for topic in topics if _beside(topic, "") == _beside(event_topic, "")} or topics
        if len(topics) > 1:
            reading.note(f"{path} has several IMU topics ({listed(topics)}), and none is used without --imu-topic")
            return None
    if topic := choose(topics, wanted, "IMU topic", "--imu-topic", path):
        reading.details["IMU topic"] = topic
    return topic


def _chunks_with_imu(events: _Events, imu_topic: str) -> Iterator[Chunk]:
    """The IMU's stamps are brought to the sensor's clock as those of the frames are."""
    bag, decode = events.bag, events.decoder()
    with damage(bag.path, *ERRORS):
        latencies_us = deque(_first_latency_us(bag, imu_topic, events) if events.packed else [], OFFSET_PACKETS)
        for topic, data in bag.messages(events.topic, imu_topic):
            if topic == imu_topic:
                yield ros_messages.imu(Message(data, bag.cdr), min(latencies_us, default=0))
                continue
            stamp_us, chunks = decode(data)
            if latencies_us:
                latencies_us.extend(_latencies_us(stamp_us, chunks))
            yield from chunks


def _camera_info(bag: Bag, topic: str, image_topic: str) -> CameraInfo | None:
    with damage(bag.path, *ERRORS):
        first = next(bag.messages(topic), None)
        info = ros_messages.camera_info(Message(first[1], bag.cdr)) if first else None
    return info.rectified() if info and "image_rect" in image_topic else info


def _one_davis_driver(events: _Events, event_type: str, image_topic: str) -> bool:
    """Prophesee's sensors, which have no frames, are known by their encodings."""
    if _beside(image_topic, "") != _beside(events.topic, ""):
        return False
    return events.encoding().startswith("libcaer") if events.packed else event_type in _DAVIS_ARRAYS


def _latencies_us(stamp_us: int, chunks: list[Chunk]) -> list[int]:
    """A packet is stamped when its first events reach the host."""
    return [stamp_us - int(chunk.t[0]) for chunk in chunks if isinstance(chunk, Columns) and len(chunk.t)][:1]


def _frames(
    bag: Bag, topic: str, to_image: Callable[[Message, Path], Array], events: _Events | None
) -> Iterator[StoredFrame]:
    """Images are stamped by the host, and EVT3 events by the sensor. The packets' stamps link the two clocks."""

    def load(message: Message) -> Array:
        with damage(bag.path, *ERRORS):
            return to_image(message, bag.path)

    with damage(bag.path, *ERRORS):
        latencies_us = deque(_first_latency_us(bag, topic, events) if events else [], OFFSET_PACKETS)
        decode = events.decoder() if events and latencies_us else None
        topics = [topic, events.topic] if events and decode else [topic]
        for found, data in bag.messages(*topics):
            if found == topic:
                message = Message(data, bag.cdr)
                yield StoredFrame(message.stamp_us - min(latencies_us, default=0), partial(load, message))
            elif decode:
                latencies_us.extend(_latencies_us(*decode(data)))


def _stamped_by_host(bag: Bag, image_topic: str, events: _Events) -> bool:
    with suppress(*ERRORS):  # damage is reported when the frames are read
        return bool(_first_latency_us(bag, image_topic, events))
    return False


def _first_latency_us(bag: Bag, topic: str, events: _Events) -> list[int]:
    """Nothing, if the topic is on the events' clock already."""
    decode, first = events.decoder(), next(bag.messages(topic), None)
    for _, data in bag.messages(events.topic) if first else ():
        stamp_us, chunks = decode(data)
        if first and (latency_us := _latencies_us(stamp_us, chunks)):
            on_host = abs(Message(first[1], bag.cdr).stamp_us - stamp_us) < abs(latency_us[0]) / 2
            return latency_us if on_host and abs(latency_us[0]) > SAME_CLOCK_US else []
    return []
