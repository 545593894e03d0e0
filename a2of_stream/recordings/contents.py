"""The interface of a format: its module has `read(path, reading) -> Contents`.

A format hands over its numbers as they are stored. `Recording` sees to units, polarity, order, bounds and cuts by time.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import MAX_SIDE_PX, Break, EventBatch, EventLoss, ImuBatch, ImuSamples, Trigger
from a2of_stream.recordings.options import RecordingOptions, Unit

BATCH_EVENTS = 1 << 16
MAX_LISTED = 12
Array = NDArray[Any]
Choice = TypeVar("Choice")

log = logging.getLogger(__name__)


class Damaged(InputError):
    """Raised while opening, it refuses the file. Raised by an iterator, it ends the recording there, with a note."""


class Columns(NamedTuple):
    """Any number of events, in any numeric types."""

    t: Array
    x: Array
    y: Array
    p: Array


class Edges(NamedTuple):
    """Trigger edges."""

    t_us: Array
    rising: Array
    channel: Array


class StoredFrame(NamedTuple):
    t_us: int  # of the middle of the exposure; in an `untimed` track, the frame's index
    load: Callable[[], Array]  # grey, RGB or RGBA, of 8 or 16 bits
    exposure_us: int | None = None


SensorPacket = EventBatch | Trigger | EventLoss | ImuBatch
Chunk = Columns | Edges | SensorPacket


@dataclass
class EventTrack:
    chunks: Callable[[], Iterator[Chunk]]  # each call starts from the beginning
    size: tuple[int, int] | None = None  # (H, W), if the file says
    unit: Unit | None = "us"  # None if it has to be inferred, which needs `last_time`
    last_time: Callable[[], float] | None = None  # as stored, if that takes no pass over the file
    seek: Callable[[float], Iterator[Chunk]] | None = None  # `chunks`, from any point before a stored time
    has_triggers: bool = False  # whether it can have any
    trigger_channel: int | None = None  # the one that another camera would be wired to, if the others are internal
    columns: str | None = None  # of a table or of named arrays, as `--columns` would give them
    time_name: str = ""  # of the column or array that holds the times
    aligned: bool = False  # coordinates are in the frames' pixels, perhaps times 32 or 128
    # For one file per pair: the stored time at which the files of the image with this number meet, or NaN.
    boundary: Callable[[int], float] | None = None


@dataclass
class Untimed:
    """What is known about the times of an image folder or a video."""

    names: list[str] = field(default_factory=list)  # of the images
    stamp_files: list[Path] = field(default_factory=list)
    video_us: Array | None = None
    cut: bool = False  # the last frames are known to be missing


@dataclass
class FrameTrack:
    frames: Callable[[], Iterator[StoredFrame | Break]]  # each call starts from the beginning
    count: int | None = None
    times_us: Array | None = None  # of all frames, if that takes no pass over the file
    untimed: Untimed | None = None


@dataclass
class Contents:
    frames: FrameTrack | None = None
    events: EventTrack | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    one_clock: bool = False  # the format is that of a DAVIS, whose one chip times both frames and events
    # These two are read on demand. If they raise `InputError`, the recording is used without them.
    camera_info: Callable[[tuple[int, int]], CameraInfo | None] | None = None  # is given the frames' (H, W)
    imu: Callable[[], ImuSamples] | None = None  # if it has a file to itself, and is not among the events' chunks


@dataclass
class Reading:
    """What the user asked for, and what there is to tell them."""

    options: RecordingOptions
    inputs: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was cut or corrected
    details: dict[str, str] = field(default_factory=dict)  # how the files were understood
    wants_frames: bool = True  # a file may leave out the part that comes from another
    wants_events: bool = True
    _topics: set[object] = field(default_factory=set)

    def note(self, text: str, topic: object = None) -> None:
        """Once for each topic, however often the recording is read."""
        if (topic or text) not in self._topics:
            self._topics.add(topic or text)
            self.notes.append(text)
            log.warning("warning: %s", text)

    def note_cut(self, cut: Damaged) -> None:
        finding = str(cut).rpartition(" (")[0] or str(cut)  # a library's reason may differ from pass to pass
        self.note(f"{cut}; what precedes the cut is used", finding)


@contextmanager
def damage(path: Path, *errors: type[BaseException]) -> Iterator[None]:
    """Turn the errors with which a library meets a broken file into `Damaged`."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except errors as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise Damaged(f"{path} is cut short or damaged ({reason})") from error


def checked_size(height: int, width: int, origin: object) -> tuple[int, int]:
    if not (0 < height <= MAX_SIDE_PX and 0 < width <= MAX_SIDE_PX):
        raise InputError(f"{origin} gives a size of {width}×{height}; a side must be from 1 to {MAX_SIDE_PX} pixels")
    return int(height), int(width)


def listed(names: Iterable[str]) -> str:
    """For a message."""
    first = list(islice(names, MAX_LISTED + 1))
    if len(first) > MAX_LISTED:
        first[-1] = "…"
    return ", ".join(first) or "none"


def choose(choices: Mapping[str, Choice], wanted: str | None, what: str, flag: str, path: Path) -> Choice | None:
    """The one that the user named, or the only one."""
    names = listed(sorted(choices))
    if wanted is None:
        if len(choices) > 1:
            raise InputError(f"{path} has several {what}s ({names}): choose one with {flag}")
        return next(iter(choices.values()), None)
    for name, choice in choices.items():
        if name.strip("/") == wanted.strip("/"):
            return choice
    raise InputError(f"{path} has no {what} '{wanted}' ({flag}); it has {names}")


def records(path: Path, start: int, dtype: DTypeLike, count: int = BATCH_EVENTS) -> Iterator[Array]:
    """Records of a fixed width, from byte `start` to the end of the file."""
    width = np.dtype(dtype).itemsize
    with damage(path, OSError), path.open("rb") as file:
        file.seek(start)
        while block := file.read(count * width):
            if len(block) >= width:
                yield np.frombuffer(block, dtype, len(block) // width)
            if len(block) % width:
                raise Damaged(f"{path} is cut short (it ends inside a record)")


def unwrap(t: Array, previous: int | None, bits: int = 32) -> NDArray[np.int64]:
    """Continue the readings of a counter that wraps, from the unwrapped reading before them."""
    t = t.astype(np.int64)
    if not len(t):
        return t
    if previous is None:
        previous = int(t[0])
    period = 1 << bits
    earliest = previous - period // 2
    return earliest + ((t - earliest) & (period - 1))
