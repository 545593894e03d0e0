"""Gives the frames of a separate camera their times on the event sensor's clock.

A frame's arrival, less the measured latency, points to one exposure: a pulse on the trigger wire, or else a slot of
the camera's schedule. A late frame looks like the one after a lost frame, so where more than one exposure fits, the
events since the last anchor decide. A frame whose time is uncertain in any way is marked `degraded`.
"""

import logging
import math
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, Packet, Trigger, UntimedFrame
from a2of_stream.timesync.anchors import KEPT_FRAMES, Anchor, Arrived
from a2of_stream.timesync.late_or_lost import best_exposure
from a2of_stream.timesync.lock import Lock
from a2of_stream.timesync.matching import OnSensor, TimedView, View, warm_up
from a2of_stream.timesync.settings import SyncSettings

log = logging.getLogger(__name__)

NOT_LOCKED, UNCERTAIN, NO_EVENTS = "clocks not locked", "uncertain time", "events missing"
PATIENCE_FRAMES = 300  # without a lock, before a warning
SILENCE_US = 250_000  # how long a frame waits for the event sensor
MAX_HELD_FRAMES = KEPT_FRAMES // 2
MAX_COUNTER_STEP = 1000  # a larger one means that the counter has wrapped
COMPARED_ANCHORS = 3

# In frame periods.
MIN_STEP = 1 / 3  # between the times of two frames
FOLLOWER_WAIT = 0.6
SLOT_ERROR = 0.25  # between an exposure and where the schedule puts it
ARRIVAL_ERROR = 0.1  # of the host's clock against the sensor's


class Timing(NamedTuple):
    t_us: float
    degraded: str | None = None


class FrameTimer:
    """`on_sensor` brings a frame onto the sensor's grid. Without `threaded`, equal packets always give equal times.

    Until the sensor is first heard, frames get the host's time, and the sensor's must then follow on from that.
    """

    def __init__(
        self,
        settings: SyncSettings,
        on_sensor: OnSensor | None = None,
        threaded: bool = True,
        losses: Counter[str] | None = None,
    ) -> None:
        warm_up()
        self.losses = Counter[str]() if losses is None else losses
        self._settings, self._on_sensor = settings, on_sensor
        self._worker = ThreadPoolExecutor(1, "frame timer") if threaded else None
        self._lock = Lock(settings, self._worker)
        self._held: deque[Arrived] = deque()
        self._counter: int | None = None
        self._last_us: int | None = None
        self._guessed_frames = self._unlocked_frames = 0
        self._host_us = 0  # of the latest packet
        self._sensor_host_us = -math.inf  # of the latest batch
        self._whole_from_us = math.inf  # no events have been lost since then

    def push(self, packet: Packet) -> list[Packet]:
        """Frames come out timed and in order, perhaps with a later packet. The rest pass at once."""
        match packet:
            case UntimedFrame():
                recent = self._lock.recent
                frames = self._restart() if recent and recent[-1].view.image.shape != packet.image.shape else []
                self._hold(packet)
                return frames + self._release()
            case EventBatch():
                self._see_events(packet)
                return [packet, *self._release()]
            case Trigger() if self._settings.triggers:
                self._lock.see_trigger(packet)
            case EventLoss():
                self._whole_from_us = math.inf
            case Break():
                return [*self._restart(), packet]
        return [packet]

    def flush(self) -> list[Packet]:
        """The frames that still wait."""
        return self._release(at_once=True)

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown(cancel_futures=True)

    def report(self) -> dict[str, Any]:
        lock, offset = self._lock, self._lock.offset
        return {
            "timed_by": "triggers" if lock.wired else "arrival",
            "locked": lock.holds,
            "exposure_starts": {True: "rising", False: "falling", None: None}[lock.starts_rising],
            "delay_ms": round(lock.latency_us / 1000, 2),
            "error_ms": offset and round(offset.error_us / 1000, 2),
            "correlation": offset and round(offset.correlation, 2),
            "guessed_frames": self._guessed_frames,
        }

    def _restart(self) -> list[Packet]:
        frames = self.flush()
        self._lock.restart()
        self._counter, self._whole_from_us = None, math.inf
        return frames

    def _see_events(self, batch: EventBatch) -> None:
        host_us = self._host_us if batch.host_us is None else batch.host_us
        self._lock.see_events(batch, host_us)
        self._whole_from_us = min(self._whole_from_us, batch.until_us)
        self._sensor_host_us, self._host_us = host_us, max(self._host_us, host_us)

    def _hold(self, frame: UntimedFrame) -> None:
        steps = 0 if frame.counter is None or self._counter is None else frame.counter - self._counter
        counted = 0 < steps < MAX_COUNTER_STEP
        arrival = number = 0
        if recent := self._lock.recent:
            arrival, number = recent[-1].arrival + 1, recent[-1].number + (steps if counted else 1)
        view = View(frame.image, self._on_sensor)
        self._held.append(Arrived(view, frame.host_us, frame.exposure_us, arrival, number, counted))
        self._counter, self._host_us = frame.counter, max(self._host_us, frame.host_us)
        self._lock.see_frame(self._held[-1])

    def _release(self, at_once: bool = False) -> list[Packet]:
        frames: list[Packet] = []
        while self._held:
            frame, *followers = self._held
            self._catch_up(frame)
            period_us = self._lock.period_us
            overdue = self._host_us - frame.host_us > SILENCE_US + period_us or len(followers) >= MAX_HELD_FRAMES
            if (timing := self._time(frame, followers, at_once or overdue)) is None:
                break
            self._lock.see_timed(self._held.popleft())
            t_us, degraded = round(timing.t_us), timing.degraded
            if self._last_us is not None and t_us < self._last_us + MIN_STEP * period_us:  # earlier guesses were late
                t_us, degraded = self._last_us + round(MIN_STEP * period_us), degraded or UNCERTAIN
            self._last_us = t_us
            self._count(degraded)
            frames.append(
                Frame(frame.view.image, t_us, degraded=degraded, host_us=frame.host_us, exposure_us=frame.exposure_us)
            )
        return frames

    def _count(self, degraded: str | None) -> None:
        self._guessed_frames += degraded is not None
        self._unlocked_frames = self._unlocked_frames + 1 if degraded == NOT_LOCKED else 0
        if self._unlocked_frames == PATIENCE_FRAMES:
            log.warning(
                "the two cameras' clocks are not locked yet. Move something before both; if that does not help, "
                "check the calibration with `a2of-stream doctor`, or raise sync.search_ms. "
                "Frames that arrive very unevenly need a trigger wire"
            )

    def _catch_up(self, frame: Arrived) -> None:
        """A measurement anchors frames that have already left. Follow those since, so that `frame` is in reach."""
        recent = list(self._lock.recent)
        for index, left in enumerate(recent):
            if self._lock.next_arrival <= left.arrival < frame.arrival:
                self._time(left, recent[index + 1 :], at_once=True)
                self._lock.see_timed(left)

    def _time(self, frame: Arrived, followers: list[Arrived], at_once: bool) -> Timing | None:
        """None if it is better to wait."""
        lock = self._lock
        if lock.sensor.lead_us is None and not at_once:
            return None
        if (t_us := lock.anchors.time_us(frame)) is not None:  # a measurement has anchored it
            return Timing(t_us)
        due_us, on_time = lock.due_us(frame)
        guess_us = due_us - lock.latency_us
        if frame.host_us - self._sensor_host_us > SILENCE_US:
            lock.see_silence()
            return Timing(guess_us, NO_EVENTS)
        if not lock.holds:
            return Timing(guess_us, NOT_LOCKED)
        if (exposures_us := self._exposures_us(frame, due_us)) is None:
            return Timing(guess_us, NO_EVENTS) if at_once else None
        earliest_us, latest_us = self._bounds_us(frame, followers)
        fitting_us = [t_us for t_us in exposures_us if earliest_us < t_us < latest_us]
        if not fitting_us:
            if exposures_us:
                lock.see_no_exposure(on_time)
            return Timing(guess_us, UNCERTAIN)
        if len(fitting_us) > 1 and not at_once and self._is_worth_waiting(frame, followers, fitting_us[-1]):
            return None
        return self._choose(frame, fitting_us, on_time and abs(fitting_us[-1] - guess_us) < SLOT_ERROR * lock.period_us)

    def _is_worth_waiting(self, frame: Arrived, followers: list[Arrived], exposure_us: int) -> bool:
        """For the events up to that exposure; or for the next frame, which is close behind if this one is late."""
        lock = self._lock
        if lock.anchors.reach(frame) and lock.exposures.until_us < exposure_us:
            return True
        waited_us = self._host_us - frame.host_us
        return lock.schedule is not None and not followers and waited_us < FOLLOWER_WAIT * lock.period_us

    def _exposures_us(self, frame: Arrived, due_us: float) -> list[int] | None:
        """The recent ones that could have given a frame by then. None while an edge may be on its way."""
        lock = self._lock
        guess_us, period_us, until_us = due_us - lock.latency_us, lock.period_us, lock.exposures.until_us
        if not lock.wired:
            return [round(guess_us - back * period_us) for back in range(KEPT_FRAMES, -1, -1)]
        latest_us = guess_us + SLOT_ERROR * period_us if lock.schedule else due_us + ARRIVAL_ERROR * period_us
        if until_us < (guess_us if lock.schedule else latest_us):
            return None
        since_us = latest_us - KEPT_FRAMES * period_us
        middles_us = lock.exposures.middles_us(bool(lock.starts_rising), since_us, frame.exposure_us)
        middles_us = [t_us for t_us in middles_us if since_us < t_us <= latest_us]
        lacks_its_own = lock.schedule and not (middles_us and middles_us[-1] > guess_us - period_us / 2)
        return None if lacks_its_own and until_us < latest_us + period_us else middles_us

    def _bounds_us(self, frame: Arrived, followers: list[Arrived]) -> tuple[float, float]:
        """Frames keep their order, so each needs an exposure between those of its neighbours."""
        lock, period_us = self._lock, self._lock.period_us
        earliest_us, latest_us = -math.inf, math.inf
        if last := lock.anchors.last:
            earliest_us = last.t_us + (frame.number - last.frame.number - 0.5) * period_us
        for other in followers:
            if lock.schedule:
                least_latency_us = lock.latency_us - period_us / 2
            else:
                least_latency_us = lock.anchors.least_latency_us() - ARRIVAL_ERROR * period_us
            exposed_by_us = lock.due_us(other)[0] - least_latency_us
            latest_us = min(latest_us, exposed_by_us - (other.number - frame.number) * period_us)
        return earliest_us, latest_us

    def _choose(self, frame: Arrived, fitting_us: list[int], on_time: bool) -> Timing:
        """`on_time` is for the last of the exposures."""
        lock, last = self._lock, self._lock.anchors.last
        if last and len(fitting_us) == 1:
            if not last.unconfirmed:
                return self._accept(frame, fitting_us[0])
            in_step = on_time and round((frame.host_us - last.frame.host_us) / lock.period_us) == 1
            unconfirmed = last.unconfirmed - 1 if in_step else lock.anchors.confirmations(lock.period_us)
            return self._accept(frame, fitting_us[0], unconfirmed)
        if last and lock.anchors.reach(frame):
            if (t_us := self._ask_events(frame, fitting_us)) is not None:
                return self._accept(frame, t_us)
            if frame.counted and not on_time:
                return self._accept(frame, fitting_us[0], last.unconfirmed)
        if lock.schedule and on_time:
            # It could still be late by a whole period, and the next one lost or later yet.
            unconfirmed = lock.anchors.confirmations(lock.period_us) if lock.schedule.has_stalls else 0
            return self._accept(frame, fitting_us[-1], unconfirmed)
        return Timing(fitting_us[0] if lock.anchors.reach(frame) else fitting_us[-1], UNCERTAIN)

    def _ask_events(self, frame: Arrived, candidates_us: list[int]) -> int | None:
        lock = self._lock
        anchors = list(lock.anchors.chain)[-COMPARED_ANCHORS:]
        known = [
            TimedView(a.t_us, a.frame.view) for a in anchors if not a.unconfirmed and a.t_us >= self._whole_from_us
        ]
        if len(known) < 2 or lock.exposures.until_us < candidates_us[-1]:
            return None
        return best_exposure(lock.history.between(known[0].t_us, candidates_us[-1]), known, frame.view, candidates_us)

    def _accept(self, frame: Arrived, t_us: int, unconfirmed: int = 0) -> Timing:
        if last := self._lock.anchors.last:
            lost = round((t_us - last.t_us) / self._lock.period_us) - (frame.arrival - last.frame.arrival)
            if lost > 0:
                self.losses["frames lost by the camera"] += lost
        self._lock.see_exposure(Anchor(frame, t_us, unconfirmed))
        return Timing(t_us, UNCERTAIN if unconfirmed else None)
