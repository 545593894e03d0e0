"""What a producer process needs of a device."""

from abc import ABC, abstractmethod
from typing import ClassVar

from a2of_stream.common.settings import Settings
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import FrameFormat, Packet

BATCH_US = 2000  # how often a source hands events over; the usual 10 ms would add to the latency
IDLE_S = 0.001  # the pause after a read that gave nothing


class Source(ABC):
    """An open device. Opening raises `InputError` if there is none, or if it refuses a setting."""

    frame_format: FrameFormat | None = None  # if it gives frames
    sensor_size: tuple[int, int] | None = None  # (H, W), if it gives events
    camera_info: CameraInfo | None = None  # if it knows its intrinsics, as a recording may
    name: str = ""  # for people: model and serial number, and never a password

    def discard(self) -> None:  # noqa: B027 (optional)
        """Called again and again until `start`, for a device that streams from the moment that it opens."""

    def start(self) -> None:  # noqa: B027 (optional)
        """Begin to stream. This can come long after opening, while an engine is built."""

    @abstractmethod
    def read(self) -> list[Packet]:
        """What has come since the last call, which may be nothing. It waits for half a second at most.

        A silent event sensor gives empty batches whenever it knows how far its time has got. A device that has failed
        raises `DeviceError`, and one that has no more to give raises `EOFError`.
        """

    def close(self) -> None:  # noqa: B027 (optional)
        pass


class SourceSettings(Settings, ABC):
    """Each subclass has a literal `kind`. Settings reach the producer as JSON."""

    is_file: ClassVar[bool] = False  # bad input in a file stays bad, so its producer is not started again

    @abstractmethod
    def open(self) -> Source:
        """Runs in the producer, so this is where a camera's library is imported."""
