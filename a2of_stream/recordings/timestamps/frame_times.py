"""Times for the frames of an image folder or a video: from stamps, triggers, the video or the event files."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.packets import Break
from a2of_stream.recordings.contents import (
    Array,
    Damaged,
    EventTrack,
    FrameTrack,
    Reading,
    StoredFrame,
    Untimed,
    choose,
)
from a2of_stream.recordings.inference import UNIT_NAMES, stamp_unit
from a2of_stream.recordings.normalise import US_PER, to_us
from a2of_stream.recordings.options import Unit
from a2of_stream.recordings.timestamps.numbering import MAX_JITTER, file_number, regular_positions, sequence_positions
from a2of_stream.recordings.timestamps.pulses import exposure_middles, exposures_us, fill_gaps, read_edges
from a2of_stream.recordings.timestamps.stamps import read_stamps

BOUNDARIES_AT_EACH_END = 5
MIN_AGREEMENT = 0.7  # the share of them that must give one pairing
Times = dict[int, int]  # by the frame's index; a frame that is not in it is left out


def timed(track: FrameTrack, events: EventTrack | None, path: Path, reading: Reading) -> FrameTrack:
    options = reading.options
    if track.untimed is None:
        if not options.retimes_frames:
            return track
        track = _without_times(track)
    assert track.untimed and track.count is not None
    if not track.count:
        return FrameTrack(lambda: iter(()), 0)
    timing = _Timing(track.count, track.untimed, events, path, reading)
    times = dict(sorted(timing.times().items()))
    all_us = np.array(list(times.values()), np.int64)
    if (np.diff(all_us) < 0).any():
        raise InputError(f"{path}: in the order of their names, the images' times do not rise")
    if len(rising_us := np.unique(all_us)) < len(all_us):
        reading.note(f"{path}: frames that are no later than the one before are left out")

    def frames() -> Iterator[StoredFrame | Break]:
        for frame in track.frames():
            if isinstance(frame, StoredFrame) and frame.t_us in times:
                t_us = times[frame.t_us]
                yield StoredFrame(t_us, frame.load, frame.exposure_us or timing.exposures_us.get(t_us))

    return FrameTrack(frames, len(rising_us), rising_us)


def _without_times(track: FrameTrack) -> FrameTrack:
    def frames() -> Iterator[StoredFrame]:
        stored = (frame for frame in track.frames() if isinstance(frame, StoredFrame))
        return (frame._replace(t_us=index) for index, frame in enumerate(stored))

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
    exposures_us: dict[int, int] = field(default_factory=dict)  # by time, where the times' source tells them too

    @cached_property
    def _numbered(self) -> Array:
        """Each frame's place by its file's number, which skips the images that are missing."""
        return sequence_positions(self.untimed.names) if self.untimed.names else np.arange(self.count)

    @cached_property
    def _captured(self) -> Array:
        """Each frame's place among all that the camera took, as far as the numbers or a video's own times show."""
        if self.untimed.video_us is None:
            return self._numbered
        return regular_positions(self.untimed.video_us, MAX_JITTER)

    def times(self) -> Times:
        options, details = self.reading.options, self.reading.details
        if options.frame_rate:
            details["frame times"] = "from --frame-rate"
            return dict(enumerate(np.rint(self._numbered * 1e6 / options.frame_rate).astype(np.int64).tolist()))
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
        stamps = read_stamps(file, options, self.events)
        self.reading.details["frame times"] = f"from {file.name}, in {UNIT_NAMES[stamps.unit]}"
        if stamps.exposures_us is not None:
            self.exposures_us = dict(zip(stamps.times_us.tolist(), stamps.exposures_us.tolist()))
        listed = dict(zip(stamps.names or (), stamps.times_us.tolist()))
        if times := {index: listed[name] for index, name in enumerate(self.untimed.names) if name in listed}:
            if len(times) < max(self.count, len(stamps.times_us)):
                self.reading.note(
                    f"{file} lists {len(stamps.times_us)} images, and {len(times)} of the {self.count} found"
                )
            return times
        pairing = None
        if not len(stamps.times_us) == self.count == self._captured[-1] + 1:
            pairing = self._pairing_by_event_files(stamps.times_us, stamps.unit)
        positions, skip = pairing or (self._positions(stamps.times_us), None)
        return self._paired(stamps.times_us, positions, f"stamps in {file}", skip)

    def _from_triggers(self) -> Times | None:
        if not (self.events and self.events.has_triggers):
            return None
        file = self.reading.options.events or self.path
        edges, cut = read_edges(self.events, file, self.reading)
        if edges is None or (len(edges.t_us) <= 2 < self.count and not self.reading.options.frame_times):
            return None
        self.reading.details["frame times"] = "from the triggers"
        captured = int(self._captured[-1]) + 1
        times_us = exposure_middles(edges, (self.count, captured), file, self.reading)
        self.exposures_us = exposures_us(edges, times_us)
        if len(times_us) != self.count:
            for count in captured, self.count:
                if len(times_us) < count and (filled_us := fill_gaps(times_us, count)) is not None:
                    self.reading.note(
                        f"{file}: {count - len(times_us)} lost trigger pulses were put back in their gaps"
                    )
                    times_us = filled_us
                    break
        skip = 0 if cut and len(times_us) < self.count else None
        return self._paired(times_us, self._positions(times_us), f"trigger pulses in {file}", skip)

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
        known = dict(self._boundaries(range(self.count)))
        if len(known) < 2:
            return None
        options = self.reading.options
        positions, stored = self._numbered[list(known)], np.array(list(known.values()))
        unit = options.time_unit or options.stamp_unit or (self.events and self.events.unit)
        known_us = to_us(stored, unit or stamp_unit(stored, self.path, "us"), self.path)
        self.reading.details["frame times"] = "from the event files"
        self.reading.note(f"{self.path} has no stamp file, so its frames are timed by where the event files meet")
        # The frame just beyond each end is one usual period away.
        period_us = round(float(np.median(np.diff(known_us) / np.diff(positions))))
        positions = np.concatenate([positions[:1] - 1, positions, positions[-1:] + 1])
        known_us = np.concatenate([known_us[:1] - period_us, known_us, known_us[-1:] + period_us])
        inside = np.flatnonzero((self._numbered >= positions[0]) & (self._numbered <= positions[-1]))
        times_us = np.rint(np.interp(self._numbered[inside], positions, known_us)).astype(np.int64)
        return dict(zip(inside.tolist(), times_us.tolist()))

    def _boundaries(self, indices: Iterable[int]) -> Iterator[tuple[int, float]]:
        """Each frame's index, and the stored time at which its event files meet."""
        if not (self.events and self.events.boundary and self.untimed.names):
            return
        for index in indices:
            number = file_number(self.untimed.names[index])
            if number is not None and np.isfinite(t := self.events.boundary(number)):
                yield index, t

    def _pairing_by_event_files(self, stamps_us: Array, unit: Unit) -> tuple[Array, int] | None:
        """The frames' positions and the number of stamps before the first, if the event files agree on them."""
        known = dict(islice(self._boundaries(range(self.count)), BOUNDARIES_AT_EACH_END))
        known |= islice(self._boundaries(reversed(range(self.count))), BOUNDARIES_AT_EACH_END)
        if not known or len(stamps_us) < 2:
            return None
        indices, stored = np.array(list(known)), np.array(list(known.values()))
        for us in (US_PER[unit], *US_PER.values()):
            errors_us = np.abs(stamps_us - stored[:, None] * us)
            near = errors_us.min(1) < 0.4 * np.median(np.diff(stamps_us))
            if np.count_nonzero(near) < min(2, len(known)):
                continue
            best_votes, best = MIN_AGREEMENT * int(np.count_nonzero(near)), None
            for positions in self._captured, np.arange(self.count):
                skips = (errors_us.argmin(1) - positions[indices])[near]
                skip = int(np.median(skips))
                if (votes := int(np.count_nonzero(skips == skip))) > best_votes:
                    best_votes, best = votes, (positions, skip)
            if best:
                return best
        return None

    def _positions(self, times_us: Array) -> Array:
        """Which time is each frame's, counted from the first frame's. A missing frame may have one too."""
        consecutive = np.arange(self.count)
        if len(times_us) == self.count:
            return consecutive
        # Times that have the frames' first gap were saved only for the frames that exist.
        gaps = np.flatnonzero(np.diff(self._captured) > 1) + (self.reading.options.skip_stamps or 0)
        steps_us = np.diff(times_us)
        if len(gaps) and 0 <= gaps[0] < len(steps_us) and steps_us[gaps[0]] > 1.5 * np.median(steps_us):
            return consecutive
        return self._captured

    def _paired(self, times_us: Array, positions: Array, what: str, skip: int | None) -> Times:
        """`skip` is how many times precede the first frame, where something other than the user tells that."""
        missing = int(positions[-1]) + 1 - self.count
        surplus = len(times_us) - self.count - missing
        if self.reading.options.skip_stamps is not None:
            skip = self.reading.options.skip_stamps
        elif skip is None and surplus and not (self.untimed.cut and surplus > 0):
            other = ", or --frame-times video" if self.untimed.video_us is not None else ""
            raise InputError(
                f"there are {self.count} frames in {self.path} but {len(times_us)} {what}, so their pairing is "
                f"ambiguous: give --skip-stamps 0 if both begin together, --skip-stamps {surplus} if they end together"
                + other
            )
        places = (position + (skip or 0) for position in positions.tolist())
        times = {index: int(times_us[place]) for index, place in enumerate(places) if 0 <= place < len(times_us)}
        if not times:
            raise InputError(f"--skip-stamps {skip} leaves no frame with one of the {len(times_us)} {what}")
        if missing:
            before = int(np.argmax(np.diff(positions) > 1))
            name = self.untimed.names[before] if self.untimed.names else f"frame {before + 1}"
            self.reading.note(
                f"{self.path}: the times of missing frames are skipped ({missing}, the first after {name})"
            )
        if surplus or skip:
            first = min(times)
            self.reading.note(
                f"there are {self.count} frames and {len(times_us)} {what}: {len(times)} are paired, "
                f"beginning with frame {first + 1} and time {positions[first] + (skip or 0) + 1}"
            )
        return times
