"""What is known of how a frame camera's time stands to the event sensor's."""

import logging
import math
from collections import deque

import numpy as np

from a2of_stream.packets import EventBatch
from a2of_stream.timesync.arrival import Cadence, KnownDelays, SensorArrival
from a2of_stream.timesync.delay import Arrived, DelayMeter, Measurement, contradicts
from a2of_stream.timesync.matching import EventHistory
from a2of_stream.timesync.offset import PAIRS_AT_ONCE, Offset
from a2of_stream.timesync.settings import SyncSettings
from a2of_stream.timesync.triggers import Exposures

log = logging.getLogger(__name__)

KEPT_FRAMES, SURE_FRAMES = 16, 3
MAX_BRIDGED_FRAMES = 6  # from the last sure frame, over which the events can still tell a frame's time
PAUSE_US = {False: 200_000, True: 1_000_000}  # between measurements: while searching, and while all is well


class Lock:
    """A frame's exposure lies `delay_us` before the time at which it was due, which is its arrival without jitter."""

    def __init__(self, settings: SyncSettings, threaded: bool) -> None:
        self._settings = settings
        self.arrival, self.meter = SensorArrival(), DelayMeter(settings, threaded)
        self.delay_us = self._measured_delay_us = 1000 * settings.delay_ms
        self.interval_us = 33_333.0  # until two frames have come
        self.offset: Offset | None = None
        self.restart()

    def restart(self) -> None:
        """The delay stays, as the best guess."""
        self.cadence, self.exposures, self.history = Cadence(), Exposures(), EventHistory()
        self.recent: deque[Arrived] = deque(maxlen=KEPT_FRAMES)
        self._next_measurement_us = -math.inf
        self.arrival.restart()
        self.unlock()

    def unlock(self) -> None:
        self._locked = False
        self.starts_rising: bool | None = None  # until the pulses have been matched with the frames
        self.sure: deque[Arrived] = deque(maxlen=SURE_FRAMES)  # the last frames whose times are known
        self.delays = KnownDelays()
        self.meter.forget()

    @property
    def wired(self) -> bool:
        period_us, beat = self.exposures.period_us, self.cadence.beat
        return period_us is not None and (beat is None or abs(period_us / beat.period_us - 1) < 0.01)

    @property
    def holds(self) -> bool:
        return self._settled and (self.starts_rising is not None if self.wired else self.cadence.beat is not None)

    @property
    def _settled(self) -> bool:
        return self._locked and abs(self._measured_delay_us - self.delay_us) < 0.08 * self.interval_us

    def due_us(self, frame: Arrived) -> tuple[float, bool]:
        """On the sensor's clock; and whether the frame came on time."""
        beat = self.cadence.beat
        host_us, on_time = beat.place(frame.host_us) if beat else (frame.host_us, False)
        return host_us + (self.arrival.lead_us or 0), on_time

    def follows_sure_frame(self, frame: Arrived) -> bool:
        return bool(self.sure) and frame.number - self.sure[-1].number <= MAX_BRIDGED_FRAMES

    def room_us(self, frame: Arrived, followers: list[Arrived]) -> tuple[float, float]:
        """Frames keep their order, so each needs an exposure between those of its neighbours."""
        earliest_us, latest_us, interval_us = -math.inf, math.inf, self.interval_us
        if self.sure and (last := self.sure[-1]).t_us is not None:
            earliest_us = last.t_us + (frame.number - last.number - 0.5) * interval_us
        delay_us = self.delay_us - interval_us / 2 if self.cadence.beat else self.delays.least_us(interval_us)
        for other in followers:
            latest_us = min(latest_us, self.due_us(other)[0] - delay_us - (other.number - frame.number) * interval_us)
        return earliest_us, latest_us

    def trust(self, frame: Arrived, t_us: int) -> None:
        """If that leaves no room for a lost frame, those since the last sure one are sure too."""
        before = next((other for other in self.recent if other.arrival == frame.arrival - 1), None)
        is_open = before and self.sure and self.sure[-1].arrival < before.arrival
        if before and is_open and not frame.doubts and self.room_us(before, [])[0] > t_us - 2 * self.interval_us:
            self.trust(before, round(t_us - self.interval_us))
        frame.t_us = t_us
        self.sure.append(frame)
        if not frame.doubts:
            self.delays.see(frame.host_us + (self.arrival.lead_us or 0) - t_us)

    def see_events(self, batch: EventBatch, host_us: int) -> None:
        self.arrival.see(batch.until_us, host_us)
        self.history.add(batch)
        self.history.forget(batch.until_us + self.meter.range_us(self.interval_us)[0] - KEPT_FRAMES * self.interval_us)
        self.exposures.advance(batch.until_us)

    def see_frame(self, frame: Arrived) -> None:
        had_beat = self.cadence.beat is not None
        self.recent.append(frame)
        self.cadence.see(frame.host_us)
        has_wire = self.starts_rising is not None and self.exposures.period_us
        if has_wire and self.cadence.beat and (not self.wired or self.delays.are_often_late(self.interval_us)):
            self.cadence.beat = None  # a wire that the data have confirmed outranks a beat, which can be chance
        if not self.cadence.beat and self.sure and self.sure[-1].doubts:
            self.sure.clear()
        interval_us = (self.wired and self.exposures.period_us) or self.cadence.interval_us or self.interval_us
        if self._locked and self.cadence.beat and abs(interval_us / self.interval_us - 1) > 0.1:
            self.unlock()
        self.interval_us = self.history.interval_us = interval_us
        if self.cadence.beat and not had_beat:
            self._adopt_beat()
        self._measure(frame.host_us)
        if measurement := self.meter.collect():
            self._learn(measurement)
        step_us = self.interval_us * (0.01 if self._settled else 0.25)
        self.delay_us += min(max(self._measured_delay_us - self.delay_us, -step_us), step_us)

    def see_wire_delay(self, delay_us: float) -> None:
        """The wire keeps the delay true, with or without motion."""
        self.delay_us = self._measured_delay_us = 0.9 * self.delay_us + 0.1 * delay_us

    def _adopt_beat(self) -> None:
        """The delay now counts from the beat. The frames that the wire has timed meanwhile tell what it is."""
        timed = [(*self.due_us(frame), frame.t_us) for frame in self.recent]
        delays_us = [due_us - t_us for due_us, on_time, t_us in timed if on_time and t_us is not None]
        if not (self.wired and self.sure):
            self.unlock()
        elif len(delays_us) >= 3 and self.delays.is_prompt(min(delays_us), self.interval_us):
            self.delay_us = self._measured_delay_us = min(delays_us)  # the others were late by whole intervals
            self.meter.forget()
        else:
            self.cadence.beat = None

    def _measure(self, host_us: int) -> None:
        if self.meter.busy or host_us < self._next_measurement_us:
            return
        interval_us, beat = self.interval_us, self.cadence.beat
        alone = beat is None and self.wired
        latest_us = self.exposures.until_us - self.meter.range_us(interval_us, alone)[1]
        due = [(*self.due_us(frame), frame) for frame in self.recent]
        due = [one for one in due if one[0] <= latest_us][-PAIRS_AT_ONCE - 1 :]
        if len(due) <= PAIRS_AT_ONCE or (beat and not all(on_time for _, on_time, _ in due)):
            return
        delays_us = [due_us - frame.t_us for due_us, _, frame in due if frame.t_us is not None]
        if beat and delays_us and not self.delays.is_prompt(max(delays_us), interval_us):
            return  # some are known to be late by a whole interval
        frames = [(round(due_us), frame) for due_us, _, frame in due]
        if alone:  # arrival says little, so take them to be one interval apart
            last_us, last = frames[-1]
            frames = [(round(last_us - (last.number - frame.number) * interval_us), frame) for _, frame in frames]
        if np.diff([t_us for t_us, _ in frames]).min() > interval_us / 2:
            self.meter.start(frames, self.history, interval_us, alone)
            on_track = self.holds and self.follows_sure_frame(self.recent[-1])
            pause_us = max(PAUSE_US[on_track], PAIRS_AT_ONCE * interval_us)
            if alone and self.holds and not on_track:  # nothing else can give a sure frame again
                pause_us = 2 * interval_us
            self._next_measurement_us = host_us + pause_us

    def _learn(self, measurement: Measurement) -> None:
        offset = self.offset = measurement.offset
        if not offset.within(0.5):
            return
        if self.wired:
            if measurement.alone or self.cadence.beat:
                self._match_pulses(measurement)
        elif offset.within(0.1) and self.cadence.beat:
            self._measured_delay_us, self.starts_rising = -offset.offset_us, None
            self._lock("their arrival")
        elif not self._locked or contradicts(offset, -self._measured_delay_us):
            self._measured_delay_us, self._locked = -offset.offset_us, False

    def _match_pulses(self, measurement: Measurement) -> None:
        """Pulses repeat, so only the data can tell which is a frame's, and whether it is the high or the low part."""
        offset, frame, assumed_us, alone = measurement
        setting, seen_us = self._settings.exposure_starts, assumed_us + offset.offset_us
        starts = self.exposures.possible_starts() if setting == "auto" else [setting == "rising"]
        if alone and self.starts_rising is not None and not offset.within(0.1):  # too blunt to overrule what is known
            starts = [self.starts_rising]
        count = max(math.ceil((self.exposures.until_us - seen_us) / offset.interval_us), 0) + 3
        pulses = [(abs(t - seen_us), t, start) for start in starts for t in self.exposures.middles_us(start, count)]
        (miss_us, t_us, starts_rising), (next_miss_us, _, _) = sorted([*pulses, *[(math.inf, 0, False)] * 2])[:2]
        next_miss_us = min(next_miss_us, offset.interval_us / len(starts) - miss_us)  # its edges may have been lost
        if next_miss_us - miss_us < 3 * offset.error_us:
            if self.starts_rising is None:
                self._measured_delay_us = -offset.offset_us
            return
        if alone and frame.t_us is None and self.sure and self.sure[-1].arrival > frame.arrival:
            return  # later frames are sure again
        believed_us = (frame.t_us if self.sure else None) if alone else assumed_us - self.delay_us
        if starts_rising == self.starts_rising and believed_us and abs(believed_us - t_us) < offset.interval_us / 4:
            return
        self.starts_rising = starts_rising
        self.delay_us = self._measured_delay_us = assumed_us - t_us
        self._lock("the trigger wire")
        self.sure.clear()
        for known in self.recent:
            known.t_us, known.compared, known.doubts = None, False, 0
            if alone and 0 <= frame.arrival - known.arrival < SURE_FRAMES:
                self.trust(known, round(t_us - (frame.number - known.number) * self.interval_us))

    def _lock(self, means: str) -> None:
        if not self._locked:
            log.info("frames are timed by %s, and arrive after %.1f ms", means, self._measured_delay_us / 1000)
        self._locked = True
