"""What a recording holds and what looks wrong with it, from one pass over it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Trigger
from a2of_stream.pipeline.agreement import measure_agreement
from a2of_stream.pipeline.as_recorded import as_recorded
from a2of_stream.recordings.contents import Array
from a2of_stream.recordings.normalise import OutOfOrder, seconds
from a2of_stream.recordings.recording import Recording

ENOUGH_EVENTS = 5000  # below this, shares of them say little


@dataclass
class Summary:
    """`width` and `height` are the frames', or the sensor's if there are no frames."""

    path: str
    format: str
    frames: int = 0
    events: int = 0
    triggers: int = 0
    width: int | None = None
    height: int | None = None
    channels: int | None = None
    sensor_width: int | None = None
    sensor_height: int | None = None
    duration_us: int = 0
    first_frame_us: int | None = None
    last_frame_us: int | None = None
    frame_rate: float | None = None
    first_event_us: int | None = None
    last_event_us: int | None = None
    on_events: int = 0
    events_off_sensor: int = 0
    correlation: float | None = None
    details: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        rows = {"format": self.format, "duration": f"{self.duration_us / 1e6:.3f} s", "frames": "none"}
        if self.first_frame_us is not None and self.last_frame_us is not None:
            rate = f", {self.frame_rate:.4g} a second" if self.frame_rate else ""
            rows["frames"] = (
                f"{self.frames:,} of {self.width}×{self.height} {'grey' if self.channels == 1 else 'colour'}{rate}, "
                f"from {seconds(self.first_frame_us)} to {seconds(self.last_frame_us)}"
            )
        rows["events"] = "none"
        if self.first_event_us is not None and self.last_event_us is not None:
            rate = f"{self.events * 1e6 / max(1, self.last_event_us - self.first_event_us):,.0f} a second"
            rows["events"] = (
                f"{self.events:,} on {self.sensor_width}×{self.sensor_height}, {rate}, "
                f"{self.on_events / self.events:.0%} ON, "
                f"from {seconds(self.first_event_us)} to {seconds(self.last_event_us)}"
            )
        rows["triggers"] = f"{self.triggers:,} edges" if self.triggers else "none"
        if self.correlation is not None:
            rows["agreement"] = f"{self.correlation:.2f} (correlation of the events with the frames' change)"
        rows |= self.details
        lines = [self.path, *(f"  {name:<{max(map(len, rows))}}  {value}" for name, value in rows.items())]
        for heading, items in ("Cut or corrected:", self.notes), ("What looks wrong:", self.problems):
            if items:
                lines += [heading, *(f"  - {item}" for item in items)]
        return "\n".join(lines if self.problems else [*lines, "Nothing looks wrong."])


def summarise(recording: Recording) -> Summary:
    summary = Summary(str(recording.path), recording.format, details=recording.details, notes=recording.notes)
    frames_us = _count_frames(recording, summary)
    per_pair, per_pixel = _count_events(recording, summary, frames_us)
    ends_us = [summary.first_frame_us, summary.last_frame_us, summary.first_event_us, summary.last_event_us]
    if not (known_us := [t_us for t_us in ends_us if t_us is not None]):
        if recording.options.start_s or recording.options.end_s:
            raise InputError(f"{recording.path} has no frames and no events between --start and --end")
        recording.require_frames_and_events()
    summary.duration_us = max(known_us) - min(known_us)
    try:
        recording.require_frames_and_events()
    except OutOfOrder:  # reported already
        pass
    except InputError as error:
        summary.problems.append(str(error))
    else:
        summary.problems += filter(None, [*_pair_problems(per_pair), _check_agreement(recording, summary)])
    summary.problems += [*_frame_problems(frames_us), *_event_problems(summary, per_pixel)]
    return summary


def _count_frames(recording: Recording, summary: Summary) -> Array:
    times_us: list[int] = []
    try:
        times_us.extend(frame.t_us for frame in recording.frames())
    except InputError as error:
        if not times_us:
            raise
        summary.problems.append(str(error))
    if times_us and recording.frame_format:
        summary.height, summary.width, summary.channels = recording.frame_format
        summary.frames, summary.first_frame_us, summary.last_frame_us = len(times_us), times_us[0], times_us[-1]
        summary.frame_rate = 1e6 / float(np.median(np.diff(times_us))) if len(times_us) > 1 else None
    return np.array(times_us, np.int64)


def _count_events(recording: Recording, summary: Summary, frames_us: Array) -> tuple[Array, Array]:
    """The events in each pair, and about how many each pixel gave."""
    height, width = recording.sensor_size or (0, 0)
    up_to_frame, per_pixel = np.zeros(len(frames_us) + 1, np.int64), np.zeros(height * width, np.int64)
    try:
        for packet in recording.event_packets(footprints=False):
            summary.triggers += isinstance(packet, Trigger)
            if isinstance(packet, EventBatch) and len(events := packet.events):
                t_us = events["t_us"]
                first_us, last_us = int(t_us.min()), int(t_us.max())
                summary.first_event_us = first_us if summary.first_event_us is None else summary.first_event_us
                summary.last_event_us = max(last_us, summary.last_event_us or last_us)
                summary.events += len(events)
                summary.on_events += int(np.count_nonzero(events["on"]))
                low, high = np.searchsorted(frames_us, (first_us, last_us))
                up_to_frame[low : high + 1] += np.diff(
                    [0, *np.searchsorted(t_us, frames_us[low:high], "right"), len(t_us)]
                )
                some = events[:: 1 if summary.events < 1 << 20 else 17]
                np.add.at(per_pixel, some["y"].astype(np.int64) * width + some["x"], 1)
    except OutOfOrder as error:
        summary.problems.append(str(error))
    summary.events_off_sensor = recording.events_off_sensor
    if width:
        summary.sensor_height, summary.sensor_width = height, width
        summary.height, summary.width = summary.height or height, summary.width or width
    return up_to_frame[1:-1], per_pixel.reshape(height, width)


def _frame_problems(times_us: Array) -> Iterator[str]:
    steps_us = np.diff(times_us)
    if len(steps_us) > 2 and len(gaps := np.flatnonzero(steps_us > 1.5 * np.median(steps_us))):
        yield (
            f"frames seem to be missing at {len(gaps)} of {len(steps_us)} intervals; the longest lasts "
            f"{steps_us.max() / 1e3:.1f} ms, from {seconds(times_us[steps_us.argmax()])}"
        )


def _event_problems(summary: Summary, per_pixel: Array) -> Iterator[str]:
    if summary.events_off_sensor > 0.1 * summary.events:
        yield f"{summary.events_off_sensor:,} events lie off the sensor: check --sensor-size and --columns"
    if summary.events < ENOUGH_EVENTS:
        return
    if not 0.05 < summary.on_events / summary.events < 0.95:
        yield "nearly all events have one polarity: check the sensor's biases, or --columns"
    if (share := per_pixel.max() / per_pixel.sum()) > max(0.05, 100 / per_pixel.size):
        y, x = np.unravel_index(per_pixel.argmax(), per_pixel.shape)
        yield f"the pixel at x = {x}, y = {y} is hot: it gives {share:.0%} of the events"


def _pair_problems(per_pair: Array) -> Iterator[str]:
    if (empty := np.count_nonzero(per_pair == 0)) > 0.1 * len(per_pair):
        yield f"{empty} of the {len(per_pair)} pairs of frames have no events between them"


def _check_agreement(recording: Recording, summary: Summary) -> str | None:
    """Fills in the correlation, and returns the problem if there is one."""
    assert recording.frame_format and recording.sensor_size
    try:
        settings = as_recorded(Processing(), recording)
        geometry = Geometry(settings, recording.frame_format, recording.sensor_size)
    except InputError:
        if recording.frame_format[:2] == recording.sensor_size:
            return "the two cameras have no calibration"
        return "the frames and the sensor differ in size, so a calibration has to map one onto the other"
    found = measure_agreement(recording, geometry, settings.invert_polarity)
    summary.correlation = round(found.offset.correlation_as_given, 3) if found.offset else None
    if found.fault or found.clock_is_a_problem:
        return found.fault or found.clock_advice(recording)
    if found.clock_offset:
        summary.details["clock offset"] = str(found.clock_offset)
    if not found.moves:
        summary.details["agreement"] = "too little moves at the start to tell"
    return None
