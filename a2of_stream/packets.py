"""What passes between the stages. Times are integer microseconds on the event sensor's clock."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

# Sixteen bytes, so that a device reads an event as two int64 words.
EVENT_DTYPE = np.dtype([("t_us", "<i8"), ("x", "<u2"), ("y", "<u2"), ("on", "?")], align=True)
IMU_DTYPE = np.dtype([("t_us", "<i8"), ("acceleration_m_s2", "<f8", 3), ("angular_velocity_rad_s", "<f8", 3)])
G_M_S2 = 9.81007  # as iniVation's libraries take it
MAX_SIDE_PX = 8192
REORDER_US = 1000  # how far an event may lag behind a later one and still be counted

Events = NDArray[np.void]
ImuSamples = NDArray[np.void]
Image = NDArray[np.uint8]
Flow = NDArray[np.float16]
Status = dict[str, Any]  # as docs/protocol.md lists it


class FrameFormat(NamedTuple):
    height: int
    width: int
    channels: int

    @classmethod
    def of(cls, image: Image) -> "FrameFormat":
        return cls(image.shape[0], image.shape[1], 1 if image.ndim == 2 else image.shape[2])

    @property
    def shape(self) -> tuple[int, ...]:
        return self[:2] if self.channels == 1 else tuple(self)

    def __str__(self) -> str:
        return f"{self.width}×{self.height} {'grey' if self.channels == 1 else 'colour'}"


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """An (H, W) grey or (H, W, 3) RGB image, timed at the middle of its exposure."""

    image: Image
    t_us: int
    interpolated: bool = False
    degraded: str | None = None
    host_us: int | None = None  # when it arrived, if it is live
    unix_us: int | None = None  # its instant on the wall clock, once it goes to the sinks
    flow: Flow | None = None  # (H, W, 4), to the pair's first frame and to its second, if a sink wants it
    exposure_us: int | None = None  # of a captured frame, if the camera or the recording tells
    confidence: Image | None = None  # (H, W) of a new frame, from 0 for a guess to 255, if a sink wants it
    warped: bool = False  # a new frame that was moved from its neighbours, and not made by the network
    predicted_from_us: int | None = None  # of a frame for the present: the time of the last captured one in it

    @property
    def method(self) -> str:
        return "warp" if self.warped else "network" if self.interpolated else "captured"

    @property
    def predicted(self) -> bool:
        return self.predicted_from_us is not None


@dataclass(frozen=True, slots=True, eq=False)
class UntimedFrame:
    """A frame from a camera that does not share the event sensor's clock."""

    image: Image
    host_us: int  # when the driver stamped it, or else when it arrived
    counter: int | None = None  # the camera's own count, which skips the frames that were lost
    exposure_us: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class EventBatch:
    """Events, and how far the sensor's time has got: none is later. A still scene sends empty batches."""

    events: Events
    until_us: int
    host_us: int | None = None  # when it arrived, if it is live


@dataclass(frozen=True, slots=True, eq=False)
class ImuBatch:
    """At least one sample, in the axes in which the camera or the recording gives them."""

    samples: ImuSamples

    def later(self, offset_us: int) -> "ImuBatch":
        samples = self.samples.copy()
        samples["t_us"] += offset_us
        return ImuBatch(samples)


@dataclass(frozen=True, slots=True)
class Trigger:
    t_us: int
    rising: bool


@dataclass(frozen=True, slots=True)
class Break:
    """The frame that follows does not continue the one before."""

    cause: str


@dataclass(frozen=True, slots=True)
class EventLoss:
    """Events between the last batch and the next did not arrive."""


Packet = Frame | UntimedFrame | EventBatch | ImuBatch | Trigger | Break | EventLoss


class EventMap(NamedTuple):
    """Where the pixels of the event sensor and of the output lie on each other's grid, as (x, y)."""

    to_output: NDArray[np.float32]  # (sensor H, sensor W, 2)
    to_sensor: NDArray[np.float32]  # (output H, output W, 2)
    inverted: bool  # ON and OFF change places


class EventSlice(NamedTuple):
    """The events since the last slice, in the pixels and the polarity of the frames that the sinks get."""

    load: Callable[[], Events]  # it takes time, so only a sink that needs them calls it, on any thread
    size: tuple[int, int]  # (H, W)
    until_us: int
    degraded: str | None


class Sink:
    """Where the stream goes. Every sink gets the same calls, and takes what it needs of them."""

    takes_both_streams = False  # or else it gets the predicted frames in `predict` mode, and otherwise the others

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Leaving by an exception discards a file that is not whole."""

    @property
    def wants_flow(self) -> bool:
        return False

    @property
    def wants_confidence(self) -> bool:
        return False

    def write(self, frame: Frame) -> None:
        """The sink may keep the frame's arrays: nobody writes to them again.

        Predicted frames and the others are two streams, each in the order of its times.
        """

    def write_camera(self, frame: Frame) -> None:
        """Every captured frame as it arrives, also those that the grid of `fps` leaves out."""

    def write_events(self, events: EventSlice, unix_offset_us: int) -> None:
        """Once for each pair, ahead of its frames. Adding the offset gives times on the wall clock."""

    def write_imu(self, samples: ImuSamples, unix_offset_us: int) -> None:
        """As `write_events`, if there are any samples."""

    def report(self, status: Status) -> None:
        """Every second, before the first frame of each `camera_info`, and with the `state` "ended" at the end."""

    def losses(self) -> Counter[str]:
        return Counter()


def host_now_us() -> int:
    """The host's monotonic clock, which all processes share."""
    return time.monotonic_ns() // 1000


def no_events() -> Events:
    return np.empty(0, EVENT_DTYPE)


def make_events(t_us: ArrayLike, x: ArrayLike, y: ArrayLike, on: ArrayLike) -> Events:
    """`on` is 0/1, ±1 or bool. Fractional coordinates go to the nearest pixel."""
    events = np.zeros(np.size(t_us), EVENT_DTYPE)
    on = np.asarray(on)
    events["t_us"], events["on"] = t_us, on if on.dtype == bool else on > 0
    for name, values in (("x", np.asarray(x)), ("y", np.asarray(y))):
        events[name] = values.round().astype(np.int64) if values.dtype.kind == "f" else values
    return events


def select_events(events: Events, keep: NDArray[np.bool_]) -> Events:
    return np.compress(keep, event_words(events), 0).reshape(-1).view(EVENT_DTYPE)


def sorted_events(events: Events) -> Events:
    t_us = events["t_us"]
    if (t_us[1:] >= t_us[:-1]).all():
        return events
    return np.take(event_words(events), np.argsort(t_us, kind="stable"), 0).reshape(-1).view(EVENT_DTYPE)


def event_words(events: Events) -> NDArray[np.int64]:
    """The events as (N, 2) integers, which NumPy copies many times faster than records."""
    return np.ascontiguousarray(events).view(np.int64).reshape(-1, 2)


def join_events(parts: list[Events]) -> Events:
    """`np.concatenate` would repack the records to 13 bytes."""
    return np.concatenate([event_words(part) for part in parts or [no_events()]]).reshape(-1).view(EVENT_DTYPE)


def shift_events(events: Events, offset_us: int) -> Events:
    if offset_us == 0:
        return events
    shifted = join_events([events])
    shifted["t_us"] += offset_us
    return shifted


def make_imu(t_us: ArrayLike, acceleration_m_s2: ArrayLike, angular_velocity_rad_s: ArrayLike) -> ImuSamples:
    """The vectors are (N, 3)."""
    samples = np.empty(np.size(t_us), IMU_DTYPE)
    samples["t_us"] = t_us
    samples["acceleration_m_s2"], samples["angular_velocity_rad_s"] = acceleration_m_s2, angular_velocity_rad_s
    return samples


def make_imu_from_g(t_us: ArrayLike, acceleration_g: ArrayLike, angular_velocity_deg_s: ArrayLike) -> ImuSamples:
    """From the units of iniVation's cameras."""
    acceleration_m_s2 = np.asarray(acceleration_g, np.float64) * G_M_S2
    return make_imu(t_us, acceleration_m_s2, np.radians(np.asarray(angular_velocity_deg_s, np.float64)))


def within(points: NDArray[np.number], size: tuple[int, ...]) -> NDArray[np.bool_]:
    """Whether points (x, y) lie on a grid of (H, W) pixels, whose centres have whole coordinates."""
    x, y = points[..., 0], points[..., 1]
    return (x >= -0.5) & (x < size[1] - 0.5) & (y >= -0.5) & (y < size[0] - 0.5)
