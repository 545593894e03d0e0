"""Times for the frames of an image folder or a video: from stamps, triggers, the video or the event files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.records import Break
from a2of_stream.sources.recordings.contents import (
    Array,
    Damaged,
    EventTrack,
    FrameTrack,
    Reading,
    StoredFrame,
    Untimed,
    choose,
)
from a2of_stream.sources.recordings.images import file_number
from a2of_stream.sources.recordings.inference import UNIT_NAMES, stamp_unit
from a2of_stream.sources.recordings.normalise import US_PER, to_us
from a2of_stream.sources.recordings.options import Unit
from a2of_stream.sources.recordings.pulses import exposure_middles, fill_gaps, read_edges
from a2of_stream.sources.recordings.stamps import read_stamps

Times = dict[int, int]  # by the frame's index; a frame that is not in it is left out


def timed(track: FrameTrack, events: EventTrack | None, path: Path, reading: Reading) -> FrameTrack:
    options = reading.options
    if track.untimed is None:
        if not (options.stamps or options.frame_rate or options.frame_times == "triggers"):
            return track
        track = _without_times(track)
    assert track.untimed and track.count is not None
    times = dict(sorted(_Timing(track.count, track.untimed, events, path, reading).times().items()))
    all_us = np.array(list(times.values()), np.int64)
    if (np.diff(all_us) < 0).any():
        raise InputError(f"{path}: in the order of their names, the images' times do not rise")
    if len(rising_us := np.unique(all_us)) < len(all_us):
        reading.note(f"{path}: frames that are no later than the one before are left out")

    def frames() -> Iterator[StoredFrame | Break]:
        for frame in track.frames():
            if isinstance(frame, StoredFrame) and frame.t_us in times:
                yield StoredFrame(times[frame.t_us], frame.load)

    return FrameTrack(frames, len(rising_us), rising_us)


def _without_times(track: FrameTrack) -> FrameTrack:
    def frames() -> Iterator[StoredFrame]:
        stored = (frame for frame in track.frames() if isinstance(frame, StoredFrame))
        return (StoredFrame(index, frame.load) for index, frame in enumerate(stored))

    count, untimed = 0, Untimed(cut=True)
    with suppress(Damaged):
        for _ in frames():
            count += 1
        untimed.cut = False
    return FrameTrack(frames, count, untimed=untimed)


@dataclass
class _Timing:
    count: int
    untimed: Untimed
    events: EventTrack | None
    path: Path
    reading: Reading

    def times(self) -> Times:
        options, details = self.reading.options, self.reading.details
        if options.frame_rate:
            details["frame times"] = "from --frame-rate"
            return {index: round(index * 1e6 / options.frame_rate) for index in range(self.count)}
        sources = {"stamps": self._from_stamps, "triggers": self._from_triggers, "video": self._from_video}
        if options.frame_times:
            if (times := sources[options.frame_times]()) is None:
                raise InputError(f"--frame-times {options.frame_times}: {self.path} has no times of that kind")
            return times
        for source in (*sources.values(), self._from_names, self._from_event_files):
            if (times := source()) is not None:
                return times
        raise InputError(
            f"nothing tells when the {self.count} frames of {self.path} were taken: give --stamps FILE with one time "
            "per frame, --frame-rate FPS, or --events FILE that holds the camera's triggers"
        )

    def _from_stamps(self) -> Times | None:
        options, found = self.reading.options, {file.name: file for file in self.untimed.stamp_files}
        file = options.stamps or choose(found, None, "stamp file", "--stamps", self.path)
        if file is None:
            return None
        self.reading.inputs.append(file)
        stamps = read_stamps(file, options, "us" if self.events and self.events.aligned else None)
        self.reading.details["frame times"] = f"from {file.name}, in {UNIT_NAMES[stamps.unit]}"
        listed = dict(zip(stamps.names or (), stamps.times_us.tolist()))
        if times := {index: listed[name] for index, name in enumerate(self.untimed.names) if name in listed}:
            if len(times) < max(self.count, len(stamps.times_us)):
                self.reading.note(
                    f"{file} lists {len(stamps.times_us)} images, and {len(times)} of the {self.count} found"
                )
            return times
        skip = None if len(stamps.times_us) == self.count else self._skip_by_event_files(stamps.times_us, stamps.unit)
        return self._in_turn(stamps.times_us, f"stamps in {file}", skip)

    def _from_triggers(self) -> Times | None:
        if not (self.events and self.events.has_triggers):
            return None
        file = self.reading.options.events or self.path
        edges, cut = read_edges(self.events, file, self.reading)
        if edges is None or (len(edges.t_us) <= 2 < self.count and not self.reading.options.frame_times):
            return None
        self.reading.details["frame times"] = "from the triggers"
        times_us = exposure_middles(edges, self.count, file, self.reading)
        if len(times_us) < self.count and (filled_us := fill_gaps(times_us, self.count)) is not None:
            self.reading.note(f"{file}: {self.count - len(times_us)} lost trigger pulses were put back in their gaps")
            times_us = filled_us
        return self._in_turn(times_us, f"trigger pulses in {file}", 0 if cut and len(times_us) < self.count else None)

    def _from_video(self) -> Times | None:
        if self.untimed.video_us is None:
            return None
        self.reading.details["frame times"] = "from the video"
        return dict(enumerate(self.untimed.video_us.tolist()))

    def _from_names(self) -> Times | None:
        stems = [name.rpartition(".")[0] for name in self.untimed.names]
        if len(stems) < 2 or not all(re.fullmatch(r"[0-9]{10,19}|[0-9]+\.[0-9]+", stem) for stem in stems):
            return None
        stamps = np.array(stems, float)
        if not (stamps % 1).any() and np.median(np.diff(stamps)) < 1000:  # padded frame numbers
            return None
        unit = self.reading.options.stamp_unit or stamp_unit(stamps, self.path)
        self.reading.details["frame times"] = f"from the images' names, in {UNIT_NAMES[unit]}"
        return dict(enumerate(to_us(stamps, unit, self.path).tolist()))

    def _from_event_files(self) -> Times | None:
        known = self._boundaries(self.count)
        if len(known) < 2:
            return None
        indices, stored = np.array(list(known)), np.array(list(known.values()))
        unit = self.reading.options.time_unit or stamp_unit(stored, self.path, "us")
        self.reading.details["frame times"] = "from the event files"
        self.reading.note(f"{self.path} has no stamp file, so its frames are timed by where the event files meet")
        inside = np.arange(indices[0], indices[-1] + 1)
        times_us = to_us(np.interp(inside, indices, stored), unit, self.path).tolist()
        times = dict(zip(inside.tolist(), times_us))
        step_us = round(float(np.median(np.diff(times_us))))
        for end, side in (int(indices[0]), -1), (int(indices[-1]), 1):
            if 0 <= end + side < self.count:
                times[end + side] = times[end] + side * step_us
        return times

    def _boundaries(self, limit: int) -> dict[int, float]:
        """By the frame's index, the time at which its event files meet."""
        known: dict[int, float] = {}
        for index, name in enumerate(self.untimed.names):
            if self.events and self.events.boundary and (number := file_number(name)) is not None:
                if np.isfinite(t := self.events.boundary(number)):
                    known[index] = t
                if len(known) == limit:
                    break
        return known

    def _skip_by_event_files(self, stamps_us: Array, unit: Unit) -> int | None:
        """Which stamp is the first image's, if the event files agree on it."""
        known = self._boundaries(9)
        if not known or len(stamps_us) < 2:
            return None
        for us in (US_PER[unit], *US_PER.values()):
            misses_us = np.abs(stamps_us - np.array(list(known.values()))[:, None] * us)
            near = misses_us.min(1) < 0.4 * np.median(np.diff(stamps_us))
            skips = (misses_us.argmin(1) - np.array(list(known)))[near].tolist()
            if len(skips) >= min(2, len(known)) and skips.count(skip := int(np.median(skips))) > 0.7 * len(skips):
                return skip
        return None

    def _in_turn(self, times_us: Array, what: str, skip: int | None) -> Times:
        """`skip` is how many times precede the first frame, where something other than the user tells that."""
        surplus = len(times_us) - self.count
        if self.reading.options.skip_stamps is not None:
            skip = self.reading.options.skip_stamps
        elif skip is None and surplus and not (self.untimed.cut and surplus > 0):
            other = ", or --frame-times video" if self.untimed.video_us is not None else ""
            raise InputError(
                f"there are {self.count} frames in {self.path} but {len(times_us)} {what}, so it is open which belong "
                f"together: give --skip-stamps 0 if both begin together, --skip-stamps {surplus} if they end together"
                + other
            )
        times = {
            at - (skip or 0): t_us for at, t_us in enumerate(times_us.tolist()) if 0 <= at - (skip or 0) < self.count
        }
        if not times:
            raise InputError(f"--skip-stamps {skip} leaves no frame with one of the {len(times_us)} {what}")
        if surplus or skip:
            first = min(times)
            self.reading.note(
                f"there are {self.count} frames and {len(times_us)} {what}: {len(times)} are paired, "
                f"beginning with frame {first + 1} and time {first + (skip or 0) + 1}"
            )
        return times
