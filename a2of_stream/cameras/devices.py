"""What the sources of real cameras have in common."""

import difflib
import importlib
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator
from typing_extensions import Self

from a2of_stream.cameras.source import SourceSettings
from a2of_stream.errors import DeviceError, InputError, ProductError
from a2of_stream.packets import MAX_SIDE_PX, Events, select_events

SILENCE_S = 0.8  # a device that sends nothing for this long has gone
MAX_BACKLOG_US = 500_000  # a reader that is further behind an event sensor skips to the present, and reports the loss


class EventSensorSettings(SourceSettings):
    serial: str | None = None  # of the device to open, if there are several
    hot_pixels: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(default=[], max_length=100_000)  # [x, y]


class StandaloneSensorSettings(EventSensorSettings):
    """Of an event camera that is paired with a frame camera."""

    biases: dict[str, int] = Field(default={})
    max_events_per_s: int | None = Field(default=None, ge=5000, le=2_000_000_000)  # the sensor discards the rest
    trigger_input: bool | None = None  # by default it is on if the camera has one

    def with_rate_limit(self, name: str) -> str:
        """The name that status shows says that events are being discarded."""
        return f"{name}, at most {self.max_events_per_s / 1e6:g} M events/s" if self.max_events_per_s else name


class FrameCameraSettings(SourceSettings):
    """What is not given stays as the camera has it."""

    width: int | None = Field(default=None, ge=16, le=MAX_SIDE_PX)
    height: int | None = Field(default=None, ge=16, le=MAX_SIDE_PX)
    fps: float | None = Field(default=None, ge=0.1, le=10_000)
    exposure_us: int | None = Field(default=None, gt=0, le=10_000_000)
    gain: float | None = None
    colour: bool = True

    @model_validator(mode="after")
    def _exposure_fits(self) -> Self:
        check_exposure_fits(self.exposure_us, self.fps)
        return self


def check_exposure_fits(exposure_us: int | None, fps: float | None) -> None:
    if exposure_us and fps and exposure_us * fps > 1e6:
        raise ValueError(f"an exposure of {exposure_us} µs is longer than a frame at {fps:g} fps")


class HotPixelMask:
    def __init__(self, pixels: list[tuple[int, int]], sensor_size: tuple[int, int]) -> None:
        height, self._width = sensor_size
        self._good = np.ones(height * self._width, bool) if pixels else None
        for x, y in pixels:
            if x >= self._width or y >= height:
                raise InputError(f"hot_pixels: [{x}, {y}] is outside the sensor, which is {self._width}×{height}")
        if self._good is not None:
            self._good[[y * self._width + x for x, y in pixels]] = False

    def __call__(self, events: Events) -> Events:
        if self._good is None:
            return events
        index = events["y"].astype(np.intp)
        index *= self._width
        index += events["x"]
        return select_events(events, self._good.take(index, mode="clip"))


class Watchdog:
    """Some drivers show an unplugged device only by falling silent."""

    def __init__(self, device: str, frame_interval_s: float = 0) -> None:
        self._device, self._limit_s = device, max(SILENCE_S, 3 * frame_interval_s)
        self._deadline_s = time.monotonic() + self._limit_s + 3  # the first data is slow to come

    def check(self, alive: bool) -> None:
        if alive:
            self._deadline_s = time.monotonic() + self._limit_s
        elif time.monotonic() > self._deadline_s:
            raise DeviceError(f"{self._device} has sent nothing for {self._limit_s:.1f} s")


def import_sdk(module: str, advice: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"cannot import {module}: {_first_line(error)}\n{advice}") from error


@contextmanager
def vendor_errors(failure: type[ProductError], what: str, advice: str = "") -> Iterator[None]:
    """The bindings turn C++ and Rust failures into any built-in exception, often with a stack trace as its text."""
    try:
        yield
    except (ProductError, EOFError):
        raise
    except Exception as error:
        raise failure(f"{what}: {_first_line(error)}\n{advice}".rstrip()) from error


def not_found(camera: str, serial: str | None, present: Collection[str], advice: str) -> InputError:
    if serial and present:
        return InputError(f"no {camera} with the serial number {serial} was found\nConnected: {', '.join(present)}.")
    return InputError(f"no {camera} was found\n{advice}")


def confirm(key: str, asked: Any, got: Any, tolerance: float = 0) -> None:
    """Cameras round a setting to their own steps, and many clamp or ignore it without a word."""
    if not (math.isclose(asked, got, rel_tol=tolerance) if tolerance else asked == got):
        raise InputError(f"the camera refused {key}: {asked}; it reports {round(got, 3) if tolerance else got}")


def known_name(key: str, name: str, names: Collection[str]) -> str:
    """The device's spelling of `name`."""
    by_lower_case = {known.lower(): known for known in names}
    if name.lower() in by_lower_case:
        return by_lower_case[name.lower()]
    near = difflib.get_close_matches(name.lower(), by_lower_case, 1)
    hint = f"did you mean '{by_lower_case[near[0]]}'?" if near else f"it has {', '.join(names)}"
    raise InputError(f"{key}: this camera has no '{name}'; {hint}")


def _first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    # dv-processing starts with a file name and a C++ signature, and gives the cause on the line before the trace.
    return lines[lines.index("Stacktrace:") - 1] if "Stacktrace:" in lines[1:] else lines[0]
