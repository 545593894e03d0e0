"""What is known of how a live frame camera's time stands to the event sensor's."""

import logging
import math
from collections import deque
from concurrent.futures import Executor

import numpy as np

from a2of_stream.packets import EventBatch, Trigger
from a2of_stream.timesync.anchors import KEPT_FRAMES, MAX_LATE_SHARE, Anchor, Anchors, Arrived
from a2of_stream.timesync.arrival import Schedule, ScheduleFit, SensorArrival
from a2of_stream.timesync.matching import EventHistory, TimedView
from a2of_stream.timesync.offset import PAIRS_AT_ONCE, REACH_INTERVALS, Offset
from a2of_stream.timesync.offset_filter import GATE, State
from a2of_stream.timesync.settings import SyncSettings
from a2of_stream.timesync.tracker import RUN_FRAMES, Measurement, OffsetTracker
from a2of_stream.timesync.triggers import Exposures

log = logging.getLogger(__name__)

SEARCHING_PAUSE_US, LOCKED_PAUSE_US = 200_000, 1_000_000  # between measurements
MAX_WIRE_MISMATCH, NEW_RATE = 0.01, 0.1  # relative differences between two frame periods
MIN_ANCHORS = 3  # that tell the latency from a new schedule
MAX_GAIN_RATIO = 1.35  # among the pairs of one measurement

# In frame periods.
EARLY_PERIODS, EARLY_PERIODS_BY_COUNT = 4, 1.5  # how far a frame's stamp may precede its exposure
HURRIED_PAUSE = 2
MAX_ERROR = 0.1  # of a latency that times frames without a wire
MAX_PAIR_DEVIATION = 0.15
SAME_EXPOSURE = 0.25
SETTLED = 0.08  # between the latency in use and the measured one
LOCKED_SLEW, SEARCHING_SLEW = 0.01, 0.25  # of the latency in use, per frame


class Lock:
    """A frame's exposure lies `latency_us` before the time at which it was due, which is its arrival without jitter.

    Its state changes only through `restart` and the `see_` methods. Callers just read its attributes.
    """

    def __init__(self, settings: SyncSettings, executor: Executor | None) -> None:
        self._settings = settings
        self.tracker = OffsetTracker(self._search_range_us, executor=executor)
        self.sensor = SensorArrival()
        self.latency_us = self._measured_latency_us = 1000 * settings.delay_ms
        self.period_us = 33_333.0  # until two frames have come
        self.offset: Offset | None = None  # the latest measurement
        self.restart()

    def restart(self) -> None:
        """The latency stays, as the best guess."""
        self._fit, self.exposures, self.history = ScheduleFit(), Exposures(), EventHistory()
        self.recent: deque[Arrived] = deque(maxlen=KEPT_FRAMES)
        self.next_arrival = 0  # of the first frame whose exposure has not been looked for
        self._measurable_from = 0  # an arrival, too
        self._measured_at_us = -math.inf
        self._run: list[Arrived] = []  # the frames that are being measured
        self._run_by_count = False
        self.sensor.restart()
        self._unlock()

    @property
    def schedule(self) -> Schedule | None:
        return self._fit.schedule

    @property
    def wired(self) -> bool:
        if not (period_us := self.exposures.period_us):
            return False
        return self.schedule is None or abs(period_us / self.schedule.period_us - 1) < MAX_WIRE_MISMATCH

    @property
    def holds(self) -> bool:
        has_exposures = self.starts_rising is not None if self.wired else self.schedule is not None
        return self._settled and has_exposures

    def due_us(self, frame: Arrived) -> tuple[float, bool]:
        """On the sensor's clock; and whether the frame came on time."""
        host_us, on_time = self.schedule.slot(frame.host_us) if self.schedule else (frame.host_us, False)
        return host_us + (self.sensor.lead_us or 0), on_time

    def see_trigger(self, edge: Trigger) -> None:
        self.exposures.see(edge)

    def see_events(self, batch: EventBatch, host_us: int) -> None:
        self.sensor.see(batch.until_us, host_us)
        self.exposures.advance(batch.until_us)
        self.history.add(batch)
        self.history.forget(batch.until_us + self._search_range_us(self.period_us)[0] - KEPT_FRAMES * self.period_us)
        if measurement := self.tracker.advance(self.history, batch.until_us):
            self._learn(measurement)

    def see_frame(self, frame: Arrived) -> None:
        self.recent.append(frame)
        self._follow_schedule(frame)
        if not self.tracker.busy and frame.host_us >= self._measured_at_us + self._pause_us():
            self._measure()
        most_us = self.period_us * (LOCKED_SLEW if self._settled else SEARCHING_SLEW)
        self.latency_us += min(max(self._measured_latency_us - self.latency_us, -most_us), most_us)

    def see_exposure(self, anchor: Anchor) -> None:
        self.anchors.add(anchor, anchor.frame.host_us + (self.sensor.lead_us or 0))
        self.see_timed(anchor.frame)

    def see_timed(self, frame: Arrived) -> None:
        """With an anchor or by a guess."""
        self.next_arrival = frame.arrival + 1

    def see_silence(self) -> None:
        self.anchors.cut()

    def see_no_exposure(self, on_time: bool) -> None:
        """No exposure is left for a frame after the last anchor."""
        if self.anchors.last and self.anchors.last.unconfirmed:  # that was late by a whole period after all
            self.anchors.cut()
        elif on_time or not self.schedule:  # the latency has shrunk, so the frames before would mislead
            self._unlock()
            self._measurable_from = self.recent[-1].arrival

    @property
    def _settled(self) -> bool:
        return self._locked and abs(self._measured_latency_us - self.latency_us) < SETTLED * self.period_us

    @property
    def _by_count(self) -> bool:
        """Arrival then says little, so a run's frames are taken to be one period apart, and each run stands alone."""
        return self.wired and self.schedule is None

    def _unlock(self) -> None:
        self._locked = False
        self.starts_rising: bool | None = None  # until the pulses have been matched with the frames
        self.anchors = Anchors()
        self.tracker.reset()

    def _lock(self, means: str) -> None:
        if not self._locked:
            log.info("frames are timed by %s, and arrive after %.1f ms", means, self._measured_latency_us / 1000)
        self._locked = True

    def _follow_schedule(self, frame: Arrived) -> None:
        had_schedule = self.schedule is not None
        self._fit.see(frame.host_us)
        if self.schedule and self.starts_rising is not None and self.exposures.period_us:
            # A wire that the data have confirmed outranks a schedule, which can be chance.
            often_late = self.anchors.late_share(self.period_us) > MAX_LATE_SHARE
            if often_late or not self.wired:
                self._fit.reject()
        period_us = (self.exposures.period_us if self.wired else self._fit.period_us) or self.period_us
        if self._locked and self.schedule and abs(period_us / self.period_us - 1) > NEW_RATE:
            self._unlock()
        self.period_us = self.history.interval_us = period_us
        if self.schedule and not had_schedule:
            self._adopt_schedule()

    def _adopt_schedule(self) -> None:
        """The latency now counts from the slots. The frames that the wire has timed meanwhile tell what it is."""
        if not (self.wired and self.anchors.last):
            self._unlock()
            return
        slots = [(*self.due_us(anchor.frame), anchor.t_us) for anchor in self.anchors.chain]
        latencies_us = [due_us - t_us for due_us, on_time, t_us in slots if on_time]
        if len(latencies_us) >= MIN_ANCHORS:
            self.latency_us = self._measured_latency_us = min(latencies_us)  # the others were late by whole periods
            self.tracker.reset()
        else:
            self._fit.reject()

    def _search_range_us(self, period_us: float) -> tuple[float, float]:
        guess_us = -1000 * self._settings.delay_ms
        longer_us = max(1000 * self._settings.search_ms, REACH_INTERVALS * period_us)
        shorter_us = (EARLY_PERIODS_BY_COUNT if self._by_count else EARLY_PERIODS) * period_us
        return guess_us - longer_us, guess_us + shorter_us

    def _pause_us(self) -> float:
        on_track = self.holds and self.anchors.reach(self.recent[-1])
        if self._by_count and self.holds and not on_track:  # nothing else can give an anchor again
            return HURRIED_PAUSE * self.period_us
        calm = on_track and (self.tracker.state is State.TRACKING or self._by_count)
        return max(LOCKED_PAUSE_US if calm else SEARCHING_PAUSE_US, PAIRS_AT_ONCE * self.period_us)

    def _measure(self) -> None:
        """The latest frames whose events are all there."""
        latest_us = self.exposures.until_us - self._search_range_us(self.period_us)[1]
        frames = [frame for frame in self.recent if self.due_us(frame)[0] <= latest_us][-RUN_FRAMES:]
        if len(frames) < RUN_FRAMES or frames[0].arrival < self._measurable_from:
            return
        times_us, on_time = zip(*map(self.due_us, frames))
        if self._by_count:
            times_us = tuple(times_us[-1] - (frames[-1].number - frame.number) * self.period_us for frame in frames)
        if np.diff(times_us).min() <= self.period_us / 2 or (self.schedule and not all(on_time)):
            return
        if self._by_count or self._run_by_count:
            self.tracker.reset()
        self._run, self._run_by_count, self._measured_at_us = frames, self._by_count, self.recent[-1].host_us
        self.tracker.measure([TimedView(round(t), frame.view) for t, frame in zip(times_us, frames)], self.period_us)

    def _learn(self, measurement: Measurement) -> None:
        self.offset, estimate = measurement.offset, self.tracker.estimate
        if estimate is None or self._run_by_count != self._by_count:
            return
        alone = self.tracker.state is State.TENTATIVE
        reliable = self.tracker.state is State.TRACKING or (alone and _is_unanimous(measurement))
        if not self.wired:
            self._match_schedule(estimate, reliable)
        elif reliable:
            self._match_pulses(estimate, measurement.run[-1].t_us)

    def _match_schedule(self, estimate: Offset, reliable: bool) -> None:
        moved_us = abs(estimate.offset_us + self._measured_latency_us)
        self._measured_latency_us = -estimate.offset_us
        if self.schedule and reliable and estimate.within(MAX_ERROR):
            self.starts_rising = None
            self._lock("their arrival")
        elif moved_us > MAX_ERROR * self.period_us:
            self._locked = False

    def _match_pulses(self, estimate: Offset, assumed_us: int) -> None:
        """Pulses repeat, so only the data can tell which is a frame's, and whether it is the high or the low part."""
        if not (pulse := self._nearest_pulse(assumed_us + estimate.offset_us, estimate)):
            return
        t_us, starts_rising = pulse
        frame = self._run[-1]
        believed_us = self.anchors.time_us(frame) if self._run_by_count else assumed_us - self.latency_us
        as_believed = believed_us is not None and abs(believed_us - t_us) < SAME_EXPOSURE * self.period_us
        self.latency_us = self._measured_latency_us = assumed_us - t_us
        if starts_rising == self.starts_rising and as_believed:
            return
        self.starts_rising = starts_rising
        self._lock("the trigger wire")
        self.anchors.cut()
        if self._run_by_count:
            for known in self._run:
                self.see_exposure(Anchor(known, round(t_us - (frame.number - known.number) * self.period_us)))

    def _nearest_pulse(self, seen_us: int, estimate: Offset) -> tuple[int, bool] | None:
        """Its middle, and whether it starts rising. None unless the next nearest is clearly further."""
        setting, exposure_us = self._settings.exposure_starts, self._run[-1].exposure_us
        starts = self.exposures.possible_starts(exposure_us) if setting == "auto" else [setting == "rising"]
        if self.starts_rising is not None and not estimate.within(MAX_ERROR):  # too blunt to overrule what is known
            starts = [self.starts_rising]
        pulses = [(t_us, start) for start in starts for t_us in self.exposures.middles_us(start, seen_us, exposure_us)]
        if len(pulses) < 2:
            return None
        nearest, second = sorted(pulses, key=lambda pulse: abs(pulse[0] - seen_us))[:2]
        distance_us = abs(nearest[0] - seen_us)
        # The true second may have lost its edges.
        second_distance_us = min(abs(second[0] - seen_us), self.period_us / len(starts) - distance_us)
        return nearest if second_distance_us - distance_us >= GATE * estimate.error_us else None


def _is_unanimous(measurement: Measurement) -> bool:
    """A pair with a lost frame changes more than its events account for, and in fast motion gives another offset."""
    offset, evidence = measurement.offset, measurement.evidence
    gains = evidence.gains(offset.offset_us)
    if len(gains) < PAIRS_AT_ONCE or gains.max() > MAX_GAIN_RATIO * gains.min():
        return False
    return all(
        abs(pair.offset_us - offset.offset_us) < max(MAX_PAIR_DEVIATION * offset.interval_us, 2 * pair.error_us)
        for pair in evidence.estimates_by_pair()
    )
