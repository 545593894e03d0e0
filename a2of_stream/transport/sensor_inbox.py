"""Where received events and IMU samples wait for the consumer."""

from collections import Counter

from a2of_stream.common.backlog import Backlog, Records
from a2of_stream.packets import EVENT_DTYPE, IMU_DTYPE
from a2of_stream.transport.protocol import EVENTS, IMU, Header, MalformedMessage
from a2of_stream.transport.sensor_payloads import read_events, read_imu


class SensorInbox:
    """It never makes the receiver wait: a consumer that takes nothing from it still gets every frame."""

    def __init__(self) -> None:
        self._backlogs = {EVENTS: Backlog(EVENT_DTYPE), IMU: Backlog(IMU_DTYPE)}
        self._stream: str | None = None
        self._next_seq: dict[bytes, int] = {}
        self._missed: Counter[bytes] = Counter()

    def put(self, topic: bytes, header: Header, payload: memoryview) -> None:
        if not isinstance(seq := header.get("seq"), int):
            raise MalformedMessage("the header's seq is missing or of the wrong type")
        records = read_events(header, payload) if topic == EVENTS else read_imu(payload)
        if header["stream"] != self._stream:  # whose times start afresh
            self._stream, self._next_seq = header["stream"], {}
            for backlog in self._backlogs.values():
                backlog.take()
        self._missed[topic] += max(0, seq - self._next_seq.get(topic, seq))
        self._next_seq[topic] = seq + 1
        self._backlogs[topic].put(records)

    def take(self, topic: bytes, until_us: float) -> Records:
        return self._backlogs[topic].take(until_us)

    def forget_sequence(self, topic: bytes) -> None:
        """What is sent while this subscriber does not want it is no loss."""
        self._next_seq.pop(topic, None)

    def lost_batches(self) -> dict[str, int]:
        return {topic.decode(): self._missed[topic] + backlog.dropped for topic, backlog in self._backlogs.items()}
