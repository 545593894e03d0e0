"""Brings frames and events onto one grid: the calibration, then `crop`, then `scale`."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationInfo, field_validator

from a2of_stream.common.settings import Settings, SettingsPath
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibration import ALIGNED, Calibration, Points, load_calibration, pixel_centres
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.geometry.camera_info_file import load_camera_info
from a2of_stream.geometry.event_pixels import EventMover
from a2of_stream.packets import EventMap, Events, FrameFormat, Image, within

MIN_SIDE_PX = 16  # of what `crop` and `scale` leave
UNSEEN = -1000.0  # a coordinate outside every grid


class GeometrySettings(Settings):
    geometry: Literal["aligned"] | Path | Calibration | None = None  # a recording holds the calibration itself
    crop: tuple[int, int, int, int] | None = None  # left, top, width and height, in the frame camera's pixels
    scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    invert_polarity: bool = False  # for events whose ON means darker
    camera_info: SettingsPath | None = None  # the frame camera's intrinsics, before `crop` and `scale`

    @field_validator("geometry", mode="before")
    @classmethod
    def _word_file_or_calibration(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, dict):
            return Calibration.model_validate(value)
        if isinstance(value, str) and value.strip().lower() == ALIGNED:
            return ALIGNED
        if isinstance(value, str | Path) and str(value).strip():
            return TypeAdapter(SettingsPath).validate_python(value, context=info.context)
        if value is None or isinstance(value, Calibration):
            return value
        raise ValueError(f"must be '{ALIGNED}' or the path of a calibration file")

    @field_validator("crop", mode="before")
    @classmethod
    def _four_numbers(cls, value: Any) -> Any:
        numbers = value.replace(",", " ").split() if isinstance(value, str) else value
        if numbers is not None and (not isinstance(numbers, list | tuple) or len(numbers) != 4):
            raise ValueError("must be [left, top, width, height], in pixels")
        return numbers

    def calibration(self) -> Calibration | None:
        if isinstance(self.geometry, Path):
            return load_calibration(self.geometry)
        return self.geometry if isinstance(self.geometry, Calibration) else None

    def intrinsics(self, frame_size: tuple[int, int], recorded: CameraInfo | None = None) -> CameraInfo | None:
        """Of the camera's whole frames: from `camera_info`, or else the `recorded` ones."""
        if self.camera_info is None:
            return recorded
        info = load_camera_info(self.camera_info)
        if mismatch := info.mismatch(frame_size):
            raise InputError(
                f"camera_info: {self.camera_info} {mismatch}: give the intrinsics of the camera's whole frames, "
                "before `crop` and `scale`"
            )
        return info


class Geometry:
    """`sensor_size` is (H, W). `event_map` is None when the events fit the output as they are.

    `camera_info` holds the output's intrinsics, if the settings or a recording tell the camera's.
    """

    def __init__(
        self,
        settings: GeometrySettings | Calibration,
        frame_format: FrameFormat,
        sensor_size: tuple[int, int],
        recorded_intrinsics: CameraInfo | None = None,
    ) -> None:
        if isinstance(settings, Calibration):
            settings = GeometrySettings(geometry=settings)
        self._frame_size, self._sensor_size = frame_format[:2], (sensor_size[0], sensor_size[1])
        self.frame_format = frame_format  # the camera's
        self.calibration = self._checked_calibration(settings)
        self._same_grid = self.calibration == Calibration.aligned(self._frame_size, self._frame_size)

        left, top, width, height = settings.crop or (0, 0, frame_format.width, frame_format.height)
        if min(left, top) < 0 or left + width > frame_format.width or top + height > frame_format.height:
            raise InputError(
                f"crop: [{left}, {top}, {width}, {height}] (left, top, width, height) "
                f"reaches outside the {_text(self._frame_size)} frame"
            )
        size = round(height * settings.scale), round(width * settings.scale)
        self._untouched = size == self._frame_size and (height, width) == size
        if min(size) < MIN_SIDE_PX and not self._untouched:
            raise InputError(f"crop and scale leave {_text(size)} pixels, and the least is {MIN_SIDE_PX} a side")
        self.output_format = FrameFormat(*size, frame_format.channels)
        self._window = np.s_[top : top + height, left : left + width]
        self._corner = np.array([left, top]) - 0.5
        self._step = np.array([width / size[1], height / size[0]])
        as_they_are = self._same_grid and self._untouched and not settings.invert_polarity
        self.event_map = None if as_they_are else self._map_events(settings.invert_polarity)
        intrinsics = settings.intrinsics(self._frame_size, recorded_intrinsics)
        self.camera_info = intrinsics.resampled((left, top, width, height), size) if intrinsics else None

    def frame(self, image: Image) -> Image:
        """A camera's frame, cropped and scaled."""
        if self._untouched:
            return image
        return _shrink(image[self._window], self.output_format[:2])

    def events(self, events: Events) -> Events:
        """A sensor's events, in the output's pixels and polarity."""
        return self._event_mover(events) if self._event_mover else events

    @cached_property
    def _event_mover(self) -> EventMover | None:
        return EventMover(self.event_map) if self.event_map else None

    def frame_on_sensor(self, image: Image) -> Image:
        """A whole camera frame as the event sensor would see it, and black where the camera does not see."""
        if self._same_grid:
            return image
        return self._onto_sensor(image)

    def output_on_sensor(self, image: Image) -> Image:
        """The same, for a frame that has been cropped and scaled."""
        return self._output_onto_sensor(image) if self._output_onto_sensor else image

    @cached_property
    def _output_onto_sensor(self) -> "Resampler | None":
        return (
            Resampler(self.event_map.to_output.astype(np.float64), self.output_format[:2]) if self.event_map else None
        )

    @cached_property
    def _onto_sensor(self) -> "Resampler":
        return Resampler(self.calibration.to_frame(pixel_centres(self._sensor_size)), self._frame_size)

    def _checked_calibration(self, settings: GeometrySettings) -> Calibration:
        sizes = f"{_text(self._frame_size)} frames and a {_text(self._sensor_size)} event sensor"
        calibration = settings.calibration()
        if calibration is None:
            if settings.geometry is None and self._frame_size != self._sensor_size:
                raise InputError(
                    f"{sizes} have different grids: run `a2of-stream calibrate` and give its file as `geometry`, "
                    f"or give `geometry` as '{ALIGNED}' if both show exactly the same view"
                )
            return Calibration.aligned(self._sensor_size, self._frame_size)
        if (calibration.frame.size, calibration.sensor.size) != (self._frame_size, self._sensor_size):
            raise InputError(
                f"the calibration is for {_text(calibration.frame.size)} frames and a {_text(calibration.sensor.size)} "
                f"event sensor, but these are {sizes}: set the cameras as they were, or calibrate again"
            )
        return calibration

    def _map_events(self, inverted: bool) -> EventMap:
        on_frame = (pixel_centres(self.output_format[:2]) + 0.5) * self._step + self._corner
        to_sensor = self.calibration.to_sensor(on_frame)
        if not within(to_sensor, self._sensor_size).any():
            raise InputError("the event sensor sees no part of the output: check `crop`, or calibrate again")
        to_output = (self.calibration.to_frame(pixel_centres(self._sensor_size)) - self._corner) / self._step - 0.5
        return EventMap(_finite(to_output), _finite(to_sensor), inverted)


class Resampler:
    """Samples frames at `where`, a grid of points (x, y). Points off the frame are black."""

    def __init__(self, where: Points, frame_size: tuple[int, int]) -> None:
        # A much finer frame is shrunk first, so that sampling it averages as the sensor's pixels do.
        seen = within(where, frame_size)
        gaps = np.linalg.norm(np.diff(where, axis=1), axis=-1)[seen[:, 1:] & seen[:, :-1]]
        shrink = max(1.0, float(np.median(gaps))) if gaps.size else 1.0
        height, width = (max(1, round(side / shrink)) for side in frame_size)
        where = (where + 0.5) * [width / frame_size[1], height / frame_size[0]] - 0.5
        where = np.where(seen[..., None], where.clip(0, [width - 1, height - 1]), UNSEEN)
        self._size, self._where = (height, width), where.astype(np.float32)

    def __call__(self, image: Image) -> Image:
        return np.asarray(cv2.remap(_shrink(image, self._size), self._where, None, cv2.INTER_LINEAR))


def _finite(points: Points) -> NDArray[np.float32]:
    return np.nan_to_num(points, nan=UNSEEN).clip(UNSEEN, 1e6).astype(np.float32)


def _shrink(image: Image, size: tuple[int, int]) -> Image:
    if image.shape[:2] == size:
        return np.ascontiguousarray(image)
    return np.asarray(cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA))


def _text(size: tuple[int, int]) -> str:
    return f"{size[1]}×{size[0]}"
