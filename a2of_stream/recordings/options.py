"""How to read a recording. The same fields are command-line flags, keywords and configuration keys."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from a2of_stream.common.settings import Settings, SettingsPath
from a2of_stream.packets import MAX_SIDE_PX

MAX_TIME_US = 1 << 60  # leaves room in an int64 for any sum of times and offsets
MAX_PITCH_PX = 4  # so an event becomes about 16 at most
Unit = Literal["s", "ms", "us", "ns"]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]


def _option(metavar: str | None, description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, title=metavar, description=description, **limits)


class RecordingOptions(Settings):
    events: SettingsPath | None = _option("FILE", "the events, if they are not with the frames")
    time_offset_us: int = _option("US", "added to the frames' times", 0, gt=-MAX_TIME_US, lt=MAX_TIME_US)
    start_s: float | None = _option("SECONDS", "begin this long after the first frame", ge=0, le=1e9)
    end_s: float | None = _option("SECONDS", "end this long after the first frame", gt=0, le=1e9)

    frame_times: Literal["stamps", "triggers", "video"] | None = _option(
        None, "where an image folder or a video gets its times (default: the first of these that there is)"
    )
    stamps: SettingsPath | None = _option("FILE", "a text file with one time per frame")
    stamp_unit: Unit | None = _option(None, "the unit of the frames' stamps")
    stamp_column: int | None = _option("N", "the column of the stamp file that holds the times, from 1", ge=1)
    skip_stamps: int | None = _option(
        "N", "how many stamps or trigger pulses precede the first frame; negative if frames precede the first of them"
    )
    frame_rate: float | None = _option("FPS", "time the frames evenly, from 0", ge=1e-3, le=1e6)
    trigger_edge: Literal["rising", "falling"] | None = _option(None, "the edge at which an exposure starts")
    trigger_channel: int | None = _option("N", "the trigger input that the frame camera is wired to", ge=0)
    bit_depth: int | None = _option("BITS", "how many bits of 16-bit images are in use", ge=8, le=16)

    time_unit: Unit | None = _option(None, "the unit of the events' times in text, NumPy, MATLAB and HDF5 files")
    columns: str | None = _option("ORDER", "the events' columns, such as t,x,y,p; _ skips one")
    sensor_size: tuple[Side, Side] | None = _option("WxH", "the event sensor's size, such as 640x480")  # (H, W)
    coordinate_scale: int | None = _option("N", "what stored coordinates are multiplied by", ge=1, le=1024)
    pixel_pitch: float | None = _option(
        "PX", "the size of the sensor's pixels, if its events were warped; 1 only rounds them", gt=0, le=MAX_PITCH_PX
    )
    camera: str | None = _option("NAME", "which camera of a stereo recording")
    event_topic: str | None = _option("TOPIC", "the events' topic in a ROS bag")
    image_topic: str | None = _option("TOPIC", "the frames' topic in a ROS bag")
    imu_topic: str | None = _option("TOPIC", "the IMU's topic in a ROS bag")

    @property
    def retimes_frames(self) -> bool:
        """Whether the frames' stored times are replaced."""
        return bool(self.stamps or self.frame_rate or self.frame_times == "triggers")

    @field_validator("sensor_size", mode="before")
    @classmethod
    def _width_by_height(cls, size: Any) -> Any:
        if not isinstance(size, str):
            return size
        if not (sides := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", size)):
            raise ValueError("write it as WIDTHxHEIGHT, such as 640x480")
        return sides[2], sides[1]

    @field_validator("columns")
    @classmethod
    def _one_letter_each(cls, columns: str | None) -> str | None:
        letters = columns and re.sub(r"[\s,]", "", columns.lower())
        if letters is not None and sorted(letters.replace("_", "")) != sorted("txyp"):
            raise ValueError("name each of t, x, y and p once, such as x,y,p,t, with _ for a column to skip")
        return letters

    @field_validator("end_s")
    @classmethod
    def _after_the_start(cls, end_s: float | None, info: ValidationInfo) -> float | None:
        if end_s is not None and end_s <= (start_s := info.data.get("start_s") or 0):
            raise ValueError(f"the end ({end_s:g} s) must come after the start ({start_s:g} s)")
        return end_s

    @field_validator("stamps", "frame_rate")
    @classmethod
    def _one_timing(cls, value: Any, info: ValidationInfo) -> Any:
        if value and (info.data.get("stamps") or info.data.get("frame_times") not in (None, info.field_name)):
            raise ValueError("--stamps, --frame-rate and --frame-times each time the frames: give one")
        return value


class RecordingSettings(RecordingOptions):
    """A recording in a configuration. Open it with `Recording(settings.path, settings)`."""

    path: SettingsPath
