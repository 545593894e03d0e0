"""Frames, intrinsics and IMU samples as a ROS 2 bag in one MCAP file, stamped with the stream's own times."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from a2of_stream.common.backlog import Backlog
from a2of_stream.common.outputs import OutputKind
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import IMU_DTYPE, Frame
from a2of_stream.sinks.sensor_msgs import NAMESPACE, TYPES, RosMessage, SensorMsgs

_PROFILE, _LIBRARY = "ros2", "a2of-stream replay"
# The file's header, each string after its length. Neither a camera's recording nor another program's bag has it.
_SIGNATURE = b"".join(len(text).to_bytes(4, "little") + text.encode() for text in (_PROFILE, _LIBRARY))
BAG = OutputKind("a bag that replay wrote", [".mcap"], _SIGNATURE)

log = logging.getLogger(__name__)


class BagEncoder:
    """Another thread gives it `imu` and `camera_info`, ahead of the frames that they belong to."""

    def __init__(self, path: Path) -> None:
        from mcap.writer import CompressionType, Writer  # late: a GPU host need not have it

        self.imu = Backlog(IMU_DTYPE)
        self.camera_info: CameraInfo | None = None
        self._messages = SensorMsgs()
        self._channels: dict[str, int] = {}
        self._offset_us: int | None = None
        self._file = path.open("wb")
        self._writer = Writer(self._file, compression=CompressionType.LZ4)
        self._writer.start(_PROFILE, _LIBRARY)

    def write(self, frame: Frame) -> None:
        samples = self.imu.take(frame.t_us)
        if self._offset_us is None:
            self._offset_us = _offset_from_negative_us(int(samples["t_us"].min(initial=frame.t_us)))
        self._add(self._messages.of_imu(samples, self._offset_us))
        self._add(self._messages.of_frame(frame.image, int(frame.t_us) + self._offset_us, self.camera_info))

    def finish(self) -> None:
        self._add(self._messages.of_imu(self.imu.take(), self._offset_us or 0))
        self._writer.finish()
        self._file.close()

    def abandon(self) -> None:
        with suppress(OSError):  # a full disk has been reported
            self._file.close()

    def _add(self, messages: Iterable[RosMessage]) -> None:
        for topic, stamp_us, cdr in messages:
            if topic not in self._channels:
                schema = self._writer.register_schema(
                    TYPES[topic], "ros2msg", self._messages.definition(topic).encode()
                )
                self._channels[topic] = self._writer.register_channel(f"{NAMESPACE}/{topic}", "cdr", schema)
            self._writer.add_message(self._channels[topic], stamp_us * 1000, cdr, stamp_us * 1000)


def _offset_from_negative_us(first_us: int) -> int:
    """Correcting a clock can move a recording's start below 0."""
    offset_s = max(0, -(first_us // 10**6))
    if offset_s:
        log.warning("warning: ROS has no times below 0, so the bag's are %d s later than the recording's", offset_s)
    return offset_s * 10**6
