"""A recording in any format, as frames, events, triggers and IMU samples on one clock."""

import statistics
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import (
    IMU_DTYPE,
    REORDER_US,
    Break,
    EventBatch,
    Frame,
    FrameFormat,
    Image,
    ImuBatch,
    ImuSamples,
    Packet,
    Trigger,
    select_events,
)
from a2of_stream.recordings import bit_depth, event_sample, inference
from a2of_stream.recordings.contents import (
    Array,
    Columns,
    Damaged,
    EventTrack,
    Reading,
    SensorPacket,
    StoredFrame,
    checked_size,
)
from a2of_stream.recordings.footprints import estimate_pitch_px
from a2of_stream.recordings.formats.detect import read_contents
from a2of_stream.recordings.merge import merge_by_time
from a2of_stream.recordings.normalise import (
    US_PER,
    EventNormaliser,
    Grid,
    OutOfOrder,
    seconds,
    to_fractional_pixels,
)
from a2of_stream.recordings.options import MAX_TIME_US, RecordingOptions, Unit
from a2of_stream.recordings.timestamps.frame_times import timed
from a2of_stream.recordings.timestamps.outliers import MAX_DISORDER_US, marked_frames

SAMPLE_FRAMES = 64  # from which the bit depth is inferred
LARGEST_DAVIS = (480, 640)
_NEVER_US = 4 * MAX_TIME_US


class Recording:
    """Every iterator starts from the beginning, is independent of the others, and streams in bounded memory."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        self.path, self.options = path, options
        self._reading = reading = Reading(options, wants_events=options.events is None)
        self.inputs, self.notes, self.details = reading.inputs, reading.notes, reading.details
        self.format, contents = read_contents(path, reading)
        self.metadata = contents.metadata
        self._events_path, self._events = options.events or path, contents.events
        self._read_camera_info, self._read_imu = contents.camera_info, contents.imu
        if options.events:
            reading.wants_frames, reading.wants_events = False, True
            self.details["event format"], other = read_contents(options.events, reading)
            self._events, self._read_imu = other.events, other.imu
            if other.events is None:
                raise InputError(f"{options.events} holds no events")
        self._frames = contents.frames and timed(contents.frames, self._events, path, reading)
        self._davis_format = contents.one_clock and not options.events and not options.retimes_frames
        self._two_clocks = bool(options.events or (contents.frames and contents.frames.untimed))
        self.events_off_sensor = 0  # in the last whole pass

    @cached_property
    def frame_format(self) -> FrameFormat | None:
        if self._first_image is None:
            return None
        return FrameFormat.of(self._first_image)

    @cached_property
    def sensor_size(self) -> tuple[int, int] | None:
        """(H, W). Where nothing tells it, it is as far as the events reach, which takes a pass over them."""
        if self._events is None:
            return None
        if self._grid.size:
            return self._grid.size
        height = width = 0
        with suppress(OutOfOrder):
            for batch in self._event_packets(-_NEVER_US, _NEVER_US):
                if isinstance(batch, EventBatch) and len(batch.events):
                    height = max(height, int(batch.events["y"].max()) + 1)
                    width = max(width, int(batch.events["x"].max()) + 1)
        self.details["sensor size"] = "as far as the events reach"
        return (height, width) if width else None

    @cached_property
    def camera_info(self) -> CameraInfo | None:
        """The intrinsics of its frames, if it holds any that fit them."""
        if not (self._read_camera_info and self.frame_format):
            return None
        try:
            info = self._read_camera_info(self.frame_format[:2])
            if info and (mismatch := info.mismatch(self.frame_format[:2])):
                raise InputError(f"{self.path}: its camera calibration {mismatch}")
        except InputError as error:
            self._reading.note(f"{error}; its intrinsics are left out, and --camera-info can give others")
            return None
        return info

    @property
    def one_clock(self) -> bool:
        """Whether one chip, a DAVIS, timed both the frames and the events, so that no offset can lie between them."""
        if not self._davis_format or self.frame_format is None:
            return False
        # Recordings of two cameras get converted to the same formats, and their sizes show it.
        height, width = size = self.frame_format[:2]
        return size == self.sensor_size and height <= LARGEST_DAVIS[0] and width <= LARGEST_DAVIS[1]

    @property
    def frame_count(self) -> int | None:
        """If that is known without reading them."""
        if self._frames is None:
            return 0
        if self._frames.times_us is None:
            return self._frames.count if self._window_us == (-_NEVER_US, _NEVER_US) else None
        times_us = self._frames.times_us + self.options.time_offset_us
        return int(np.count_nonzero((times_us >= self._window_us[0]) & (times_us <= self._window_us[1])))

    @cached_property
    def usual_interval_us(self) -> int:
        """Between the first frames, of which there must be two."""
        times_us = list(islice(self._frame_times_us(*self._window_us), 10))
        return statistics.median_low(np.diff(times_us).tolist())

    def frames(self) -> Iterator[Frame]:
        return (frame for frame in self._frame_packets() if isinstance(frame, Frame))

    def events(self) -> Iterator[EventBatch]:
        return (batch for batch in self.event_packets() if isinstance(batch, EventBatch))

    def triggers(self) -> Iterator[Trigger]:
        packets = self.event_packets() if self._events and self._events.has_triggers else ()
        return (trigger for trigger in packets if isinstance(trigger, Trigger))

    def imu(self) -> Iterator[ImuBatch]:
        return (batch for batch in self.event_packets() if isinstance(batch, ImuBatch))

    def event_packets(self, footprints: bool = True) -> Iterator[SensorPacket]:
        """Events, triggers and IMU samples in one pass, without decoding any frame.

        Without `footprints`, each of the file's events comes once, at its nearest pixel.
        """
        events = self._event_packets(*self._window_us, footprints)
        return chain(_imu_within(self._separate_imu, *self._window_us), events)

    def packets(self) -> Iterator[Frame | Break | SensorPacket]:
        """Everything, by time. A frame comes as soon as all events up to its time have come."""
        return merge_by_time(self._frame_packets(), self.event_packets())

    __iter__ = packets

    def require_frames_and_events(self) -> None:
        """Raise `InputError` unless there are two frames, and events between some frames."""
        first_frames_us = list(islice(self._frame_times_us(*self._window_us), 2))
        if self._first_frame_us is None:
            if self._first_event_us is None:
                raise InputError(f"{self.path} holds no frames and no events")
            raise InputError(
                f"{self.path} holds events but no frames. Name a video or an image folder as the recording, "
                "and this file with --events"
            )
        if self._first_event_us is None:
            hint = "" if self.options.events else ": name the file that holds them with --events"
            raise InputError(f"{self._events_path} holds no events{hint}")
        if self.frame_format is None:
            raise InputError(f"{self.path} holds no frame that can be read")
        if len(first_frames_us) < 2:
            if self._window_us == (-_NEVER_US, _NEVER_US):
                raise InputError(f"{self.path} holds only one frame, and two are needed")
            length_us = max(self._frame_times_us()) - self._first_frame_us
            raise InputError(f"--start and --end leave fewer than two frames; {self.path} lasts {seconds(length_us)}")
        if not self._overlap():
            raise InputError(self._no_overlap())

    def note_separate_starts(self) -> None:
        """For clocks that are further apart than the data can show."""
        first_us, second_us = islice(self._frame_times_us(*self._window_us), 2)
        starts_late = self._first_event_us is not None and self._first_event_us > 2 * (second_us - first_us)
        if self._two_clocks and starts_late and self._first_frame_us == 0 == self.options.time_offset_us:
            self._reading.note(
                f"the frames begin at 0 s and the events at {seconds(self._first_event_us or 0)}; if both began "
                f"together, give --time-offset-us {self._first_event_us}"
            )

    def _no_overlap(self) -> str:
        assert self._first_frame_us is not None and self._first_event_us is not None
        last_event_us = self._last_event_us or max(self._event_progress_us())
        return (
            "the frames and the events do not overlap in time: "
            f"frames run from {seconds(self._first_frame_us)} to {seconds(max(self._frame_times_us()))}, "
            f"events from {seconds(self._first_event_us)} to {seconds(last_event_us)}. If both began together, give "
            f"--time-offset-us {self._first_event_us - self._first_frame_us + self.options.time_offset_us}"
        )

    def _overlap(self) -> bool:
        assert self._first_frame_us is not None and self._first_event_us is not None
        if self._first_event_us > self._first_frame_us:
            return any(t_us >= self._first_event_us for t_us in self._frame_times_us())
        if self._last_event_us is not None:
            return self._last_event_us > self._first_frame_us
        return any(t_us > self._first_frame_us for t_us in self._event_progress_us())

    @cached_property
    def _window_us(self) -> tuple[int, int]:
        start_s, end_s = self.options.start_s, self.options.end_s
        if not start_s and not end_s:
            return -_NEVER_US, _NEVER_US
        origin_us = (self._first_event_us or 0) if self._first_frame_us is None else self._first_frame_us
        return (
            origin_us + round(start_s * 1e6) if start_s else -_NEVER_US,
            origin_us + round(end_s * 1e6) if end_s else _NEVER_US,
        )

    def _stored_frames(self, start_us: int = -_NEVER_US, end_us: int = _NEVER_US) -> Iterator[StoredFrame | Break]:
        last_us = None
        if self._frames is None:
            return
        try:
            for frame, is_outlier in marked_frames(self._frames.frames()):
                if is_outlier:
                    self._reading.note(f"{self.path}: frames whose times lie far from their neighbours' are left out")
                    continue
                if isinstance(frame, Break):
                    if last_us is not None and last_us >= start_us:
                        yield frame
                    continue
                t_us = int(frame.t_us) + self.options.time_offset_us
                if abs(t_us) > 2 * MAX_TIME_US:
                    raise Damaged(f"{self.path} holds a frame whose time is absurdly large")
                if t_us > end_us:
                    return
                if last_us is not None and t_us <= last_us:
                    if t_us < last_us - MAX_DISORDER_US:
                        if end_us < _NEVER_US:
                            return
                        raise OutOfOrder(self.path, "frames", last_us, t_us)
                    self._reading.note(f"{self.path}: frames that are no later than the one before are left out")
                    continue
                last_us = t_us
                if t_us >= start_us:
                    yield frame._replace(t_us=t_us)
        except Damaged as cut:
            self._reading.note_cut(cut)

    def _frame_times_us(self, start_us: int = -_NEVER_US, end_us: int = _NEVER_US) -> Iterator[int]:
        if self._frames and self._frames.times_us is not None:
            times_us = (self._frames.times_us + self.options.time_offset_us).tolist()
            return (t_us for t_us in times_us if start_us <= t_us <= end_us)
        return (frame.t_us for frame in self._stored_frames(start_us, end_us) if isinstance(frame, StoredFrame))

    def _images(self, frames: Iterator[StoredFrame | Break]) -> Iterator[tuple[StoredFrame, Array] | Break]:
        for frame in frames:
            if isinstance(frame, Break):
                yield frame
                continue
            try:
                yield frame, bit_depth.checked_image(frame.load(), self.path)
            except Damaged as error:
                self._reading.note(f"{error}; frames that cannot be read are left out", "damaged frame")
                yield Break("damaged frame")

    def _frame_packets(self) -> Iterator[Frame | Break]:
        for item in self._images(self._stored_frames(*self._window_us)):
            if isinstance(item, Break):
                yield item
                continue
            stored, image = item[0], self._to_8_bits(item[1])
            if FrameFormat.of(image) != self.frame_format:
                raise InputError(
                    f"{self.path}: the frame at {seconds(stored.t_us)} is {FrameFormat.of(image)}, "
                    f"but the first is {self.frame_format}; "
                    f"it comes {seconds(stored.t_us - (self._first_frame_us or 0))} in, "
                    "so part them with --end and --start"
                )
            yield Frame(image, stored.t_us, exposure_us=stored.exposure_us)

    @cached_property
    def _first_frame_us(self) -> int | None:
        return next(self._frame_times_us(), None)

    @cached_property
    def _first_image(self) -> Array | None:
        if self._first_frame_us is None:  # the window then counts from the events, whose grid asks for this
            return None
        # An empty window is reported elsewhere.
        frames = chain(self._stored_frames(*self._window_us), self._stored_frames())
        return next((item[1] for item in self._images(frames) if not isinstance(item, Break)), None)

    def _to_8_bits(self, image: Array) -> Image:
        if image.itemsize == 1:
            return bit_depth.to_8_bits(image, 8)
        if not self.options.bit_depth and (bits := bit_depth.bits_in_use(image)) > self._bit_depth:
            raise InputError(f"{self.path}: a frame uses more bits than the others seemed to: give --bit-depth {bits}")
        return bit_depth.to_8_bits(image, self._bit_depth)

    @cached_property
    def _bit_depth(self) -> int:
        if self.options.bit_depth:
            return self.options.bit_depth
        stride = max(1, (self.frame_count or 0) // SAMPLE_FRAMES)
        spread = islice(self._stored_frames(*self._window_us), 0, 2 * SAMPLE_FRAMES * stride, stride)
        images = self._images(chain(islice(self._stored_frames(), 1), spread))  # a dark window alone would mislead
        bits = bit_depth.infer_bit_depth(item[1] for item in images if not isinstance(item, Break))
        if bits < 16:
            self._reading.note(f"{self.path}: the 16-bit images seem to use {bits} bits; if not, give --bit-depth")
        return bits

    @cached_property
    def _separate_imu(self) -> ImuSamples:
        try:
            if self._read_imu:
                return self._read_imu()
        except InputError as error:
            self._reading.note(f"{error}; the IMU is left out")
        return np.empty(0, IMU_DTYPE)

    def _event_packets(self, start_us: int, end_us: int, footprints: bool = True) -> Iterator[SensorPacket]:
        if self._events is None:
            return
        pitch_px = self._pitch_px if footprints else lambda _: 1.0
        normaliser = EventNormaliser(self._events_path, self._reading, self._unit, self._grid, pitch_px)
        if self._events.seek and start_us > -_NEVER_US:
            chunks = self._events.seek((start_us - MAX_DISORDER_US) / US_PER[self._unit])
        else:
            chunks = self._events.chunks()
        until_us = -_NEVER_US
        try:
            for packet in normaliser.packets(chunks):
                if isinstance(packet, EventBatch):
                    crosses_start = start_us > max(-_NEVER_US, until_us - REORDER_US)
                    crosses = crosses_start or packet.until_us > end_us
                    until_us = packet.until_us
                    if until_us >= start_us and crosses:
                        t_us = packet.events["t_us"]
                        inside = select_events(packet.events, (t_us >= start_us) & (t_us <= end_us))
                        yield EventBatch(inside, min(until_us, end_us + REORDER_US + 1))
                        if until_us > end_us + REORDER_US:
                            break
                    elif until_us >= start_us:
                        yield packet
                elif isinstance(packet, ImuBatch):
                    yield from _imu_within(packet.samples, start_us, end_us)
                elif start_us <= (packet.t_us if isinstance(packet, Trigger) else until_us) <= end_us:
                    yield packet
        except OutOfOrder:
            if until_us < end_us:
                raise
        finally:
            self.events_off_sensor = normaliser.dropped

    def _event_progress_us(self) -> Iterator[int]:
        packets = self._event_packets(-_NEVER_US, _NEVER_US)
        return (batch.until_us for batch in packets if isinstance(batch, EventBatch))

    @cached_property
    def _first_event_us(self) -> int | None:
        for batch in self._event_packets(-_NEVER_US, _NEVER_US):
            if isinstance(batch, EventBatch) and len(batch.events):
                return int(batch.events["t_us"].min())
        return None

    @cached_property
    def _last_event_us(self) -> int | None:
        with suppress(Damaged, ValueError, OverflowError):
            if self._events and self._events.last_time:
                return round(self._events.last_time() * US_PER[self._unit])
        return None

    @cached_property
    def _sample(self) -> Columns | None:
        assert self._events
        return event_sample.first_events(self._events)

    def _pitch_px(self, may_be_fractional: bool) -> float:
        return self.options.pixel_pitch or (self._estimated_pitch_px if may_be_fractional else 1.0)

    @cached_property
    def _estimated_pitch_px(self) -> float:
        """From a fixed number of the file's first events, so that neither `--start` nor its chunks change it."""
        if self._sample is None:
            return 1.0
        stored = self._sample.x[: event_sample.SAMPLE_EVENTS], self._sample.y[: event_sample.SAMPLE_EVENTS]
        pitch_px = estimate_pitch_px(*(to_fractional_pixels(column, self._grid.scale) for column in stored))
        if pitch_px > 1:
            self.details["pixel pitch"] = f"{pitch_px:.2f}; each event goes to all pixels that it covers"
        return pitch_px

    @cached_property
    def _unit(self) -> Unit:
        assert self._events
        if self._events.unit or self.options.time_unit or self._sample is None:
            return self._events.unit or self.options.time_unit or "us"
        times, burst = event_sample.after_first_burst(self._events, self._sample)
        last = float(times[-1])
        with suppress(Damaged):
            last = self._events.last_time() if self._events.last_time else last
        frames_us = None if self._first_frame_us is None else (self._first_frame_us, max(self._frame_times_us()))
        unit = inference.event_unit(times, last, frames_us, burst, self._events_path)
        self.details["event time unit"] = inference.UNIT_NAMES[unit]
        return unit

    @cached_property
    def _grid(self) -> Grid:
        track: EventTrack | None = self._events
        assert track
        path, scale = self._events_path, self.options.coordinate_scale
        stated_size = self.options.sensor_size or track.size
        size = stated_size or (self.frame_format and self.frame_format[:2])
        if size is None:
            return Grid(None, scale or 1)
        origin, size_inferred = 0, False
        if track.aligned and not scale and self._sample:
            scale = inference.coordinate_scale(self._sample, size, path)
        elif not scale and track.size is None and self._sample:
            if track.columns and inference.counts_from_one(self._sample, size):
                origin = 1
                self.details["coordinates"] = "counted from 1"
            elif stated_size is None:
                size, size_inferred = inference.sensor_size(self._sample, size, track.columns, path), True
        if stated_size is None and self.frame_format:
            self.details["sensor size"] = "that of the frames" if size == self.frame_format[:2] else "from the events"
        if scale and scale > 1:
            self.details["coordinates"] = f"stored times {scale}"
        return Grid(checked_size(*size, path), scale or 1, origin, track.aligned, size_inferred)


def _imu_within(samples: ImuSamples, start_us: int, end_us: int) -> Iterator[ImuBatch]:
    t_us = samples["t_us"]
    if len(inside := samples[(t_us >= start_us) & (t_us <= end_us)]):
        yield ImuBatch(inside)


def up_to_any_damage(packets: Iterator[Packet]) -> Iterator[Packet]:
    """For a look ahead. Whoever then reads the recording is told of the damage on getting there."""
    with suppress(InputError):
        yield from packets
