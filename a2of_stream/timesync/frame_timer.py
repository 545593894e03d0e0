"""Gives the frames of a separate camera their times on the event sensor's clock.

A frame's arrival, less the delay that the data have shown, points to one exposure: a pulse on the trigger wire, or else
a beat of the camera. A late frame looks like the one after a lost frame, so where more than one exposure fits, the
events since the last sure frame decide. A frame whose time is in any doubt is marked `degraded`.
"""

import logging
import math
from collections import Counter, deque
from typing import Any, NamedTuple

from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, Packet, Trigger, UntimedFrame
from a2of_stream.timesync.delay import Arrived
from a2of_stream.timesync.lock import KEPT_FRAMES, Lock
from a2of_stream.timesync.matching import OnSensor, View, best_end, warm_up
from a2of_stream.timesync.settings import SyncSettings

log = logging.getLogger(__name__)

WAIT_INTERVALS = 2  # of a frame in doubt, for those that follow it
PATIENCE_FRAMES = 300  # without a lock, before the user is told
SILENCE_US = 250_000  # how long a frame waits for the event sensor
NOT_LOCKED, UNCERTAIN, NO_EVENTS = "clocks not locked", "uncertain time", "events missing"


class Timing(NamedTuple):
    t_us: float
    doubt: str | None = None


class FrameTimer:
    """`on_sensor` brings a frame onto the sensor's grid. Without `threaded`, equal packets always give equal times.

    Until the sensor is first heard, frames get the host's time, and the sensor's must then follow on from that.
    """

    def __init__(self, settings: SyncSettings, on_sensor: OnSensor | None = None, threaded: bool = True) -> None:
        warm_up()
        self.losses: Counter[str] = Counter()
        self._settings, self._on_sensor, self._lock = settings, on_sensor, Lock(settings, threaded)
        self._held: deque[Arrived] = deque()
        self._counter: int | None = None
        self._last_us: int | None = None
        self._guessed = self._unlocked_frames = 0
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
                self._lock.exposures.see(packet)
            case EventLoss():
                self._whole_from_us = math.inf
            case Break():
                return [*self._restart(), packet]
        return [packet]

    def flush(self) -> list[Packet]:
        """The frames that still wait."""
        return self._release(at_once=True)

    def close(self) -> None:
        self._lock.meter.close()

    def report(self) -> dict[str, Any]:
        lock, offset = self._lock, self._lock.offset
        return {
            "timed_by": "triggers" if lock.wired else "arrival",
            "locked": lock.holds,
            "exposure_starts": {True: "rising", False: "falling", None: None}[lock.starts_rising],
            "delay_ms": round(lock.delay_us / 1000, 2),
            "error_ms": offset and round(offset.error_us / 1000, 2),
            "correlation": offset and round(offset.correlation, 2),
            "guessed_frames": self._guessed,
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
        recent = self._lock.recent
        steps = 0 if frame.counter is None or self._counter is None else frame.counter - self._counter
        counted = 0 < steps < 1000  # or else it has wrapped
        arrival, number = (recent[-1].arrival + 1, recent[-1].number + (steps if counted else 1)) if recent else (0, 0)
        self._held.append(Arrived(View(frame.image, self._on_sensor), frame.host_us, arrival, number, counted))
        self._counter, self._host_us = frame.counter, max(self._host_us, frame.host_us)
        self._lock.exposures.exposure_us = self._held[-1].exposure_us = frame.exposure_us
        self._lock.see_frame(self._held[-1])

    def _release(self, at_once: bool = False) -> list[Packet]:
        frames: list[Packet] = []
        while self._held:
            frame, *followers = self._held
            self._catch_up(frame)
            interval_us = self._lock.interval_us
            overdue = self._host_us - frame.host_us > SILENCE_US + interval_us or len(followers) >= KEPT_FRAMES / 2
            if (timing := self._time(frame, followers, at_once or overdue)) is None:
                break
            self._held.popleft()
            t_us, doubt = round(timing.t_us), timing.doubt
            if self._last_us is not None and t_us < self._last_us + interval_us / 3:  # earlier guesses were too late
                t_us, doubt = self._last_us + round(interval_us / 3), doubt or UNCERTAIN
            self._last_us, frame.compared = t_us, True
            self._count(doubt)
            frames.append(
                Frame(frame.view.image, t_us, degraded=doubt, host_us=frame.host_us, exposure_us=frame.exposure_us)
            )
        return frames

    def _count(self, doubt: str | None) -> None:
        self._guessed += doubt is not None
        self._unlocked_frames = self._unlocked_frames + 1 if doubt == NOT_LOCKED else 0
        if self._unlocked_frames == PATIENCE_FRAMES:
            log.warning(
                "the two cameras' clocks are not locked yet. Move something before both; if that does not help, "
                "check the calibration with `a2of-stream doctor`, or raise sync.search_ms. "
                "Frames that arrive very unevenly need a trigger wire"
            )

    def _catch_up(self, frame: Arrived) -> None:
        """After a lock, follow the frames that left meanwhile, so that `frame` has a sure one just before it."""
        lock = self._lock
        recent = list(lock.recent) if lock.sure else []
        for index, left in enumerate(recent):
            if lock.sure and lock.sure[-1].arrival < left.arrival < frame.arrival and not left.compared:
                self._time(left, recent[index + 1 :], at_once=True)
                left.compared = True

    def _time(self, frame: Arrived, followers: list[Arrived], at_once: bool) -> Timing | None:
        """None if it is better to wait."""
        lock = self._lock
        if lock.arrival.lead_us is None and not at_once:
            return None
        due_us, on_time = lock.due_us(frame)
        guess_us, interval_us = due_us - lock.delay_us, lock.interval_us
        if frame.host_us - self._sensor_host_us > SILENCE_US:
            lock.sure.clear()
            return Timing(guess_us, NO_EVENTS)
        if not lock.holds:
            return Timing(guess_us, NOT_LOCKED)
        if (exposures_us := self._exposures_us(due_us)) is None:
            return Timing(guess_us, NO_EVENTS) if at_once else None

        earliest_us, latest_us = lock.room_us(frame, followers)
        fitting_us = [t_us for t_us in exposures_us if earliest_us < t_us < latest_us]
        if not fitting_us:
            if lock.sure and lock.sure[-1].doubts:  # it was late by a whole interval after all
                lock.sure.clear()
            elif on_time or not lock.cadence.beat:  # more frames than exposures: what was taken as sure is not
                lock.unlock()
            return Timing(guess_us, UNCERTAIN)
        on_time = on_time and abs(fitting_us[-1] - guess_us) < interval_us / 4
        timing = self._choose(frame, fitting_us, on_time, bool(followers), at_once)
        if timing and on_time and lock.wired and frame.t_us == fitting_us[-1]:
            lock.see_wire_delay(due_us - fitting_us[-1])
        return timing

    def _exposures_us(self, due_us: float) -> list[int] | None:
        """The recent ones that could have given a frame by then. None while an edge may be on its way."""
        lock = self._lock
        guess_us, interval_us, beat = due_us - lock.delay_us, lock.interval_us, lock.cadence.beat
        if not lock.wired:
            return [round(guess_us - back * interval_us) for back in range(KEPT_FRAMES, -1, -1)]
        latest_us = guess_us + interval_us / 4 if beat else due_us + interval_us / 10
        if lock.exposures.until_us < (guess_us if beat else latest_us):
            return None
        count = math.ceil((lock.exposures.until_us - latest_us) / interval_us) + KEPT_FRAMES
        exposures_us = [
            t_us for t_us in lock.exposures.middles_us(bool(lock.starts_rising), count) if t_us <= latest_us
        ]
        lacks_its_own = beat and not (exposures_us and exposures_us[-1] > guess_us - interval_us / 2)
        return None if lacks_its_own and lock.exposures.until_us < latest_us + interval_us else exposures_us

    def _choose(
        self, frame: Arrived, fitting_us: list[int], on_time: bool, followed: bool, at_once: bool
    ) -> Timing | None:
        lock, beat, interval_us = self._lock, self._lock.cadence.beat, self._lock.interval_us
        bridged = lock.follows_sure_frame(frame)
        if len(fitting_us) == 1 and lock.sure:
            in_step = on_time and abs((frame.host_us - lock.sure[-1].host_us) / interval_us - 1) < 0.5
            doubts = lock.sure[-1].doubts
            return self._accept(
                frame, fitting_us[0], doubts and (doubts - 1 if in_step else lock.delays.doubts(interval_us))
            )
        if bridged and not frame.compared:
            if lock.exposures.until_us < fitting_us[-1] and not at_once:
                return None
            frame.compared = True
            if (t_us := self._ask_events(frame, fitting_us)) is not None:
                return self._accept(frame, t_us)
        waited = (self._host_us - frame.host_us) / interval_us
        if beat and not (followed or at_once) and waited < 0.6:
            return None  # if it is late, the next is close behind
        if bridged and frame.counted and not on_time:
            return self._accept(frame, fitting_us[0], lock.sure[-1].doubts)
        if beat and on_time:
            # It could still be late by a whole interval, and the next one lost or later yet.
            return self._accept(frame, fitting_us[-1], lock.delays.doubts(interval_us) if beat.stalls else 0)
        latest_us = lock.due_us(frame)[0] - lock.delays.least_us(interval_us)
        if not beat and lock.sure and fitting_us[0] <= latest_us < fitting_us[1]:
            return self._accept(frame, fitting_us[0])  # a later exposure could not have come so soon
        if bridged and not at_once and waited < WAIT_INTERVALS:
            return None  # a prompt frame would leave no room for a lost one
        return Timing(fitting_us[0] if bridged else fitting_us[-1], UNCERTAIN)

    def _ask_events(self, frame: Arrived, candidates_us: list[int]) -> int | None:
        lock = self._lock
        timed = [(known.t_us, known.view) for known in lock.sure if known.t_us is not None and not known.doubts]
        sure = [(t_us, view) for t_us, view in timed if t_us >= self._whole_from_us]
        if len(sure) < 2 or lock.exposures.until_us < candidates_us[-1]:
            return None
        return best_end(lock.history.between(sure[0][0], candidates_us[-1]), sure, frame.view, candidates_us)

    def _accept(self, frame: Arrived, t_us: int, doubts: int = 0) -> Timing:
        sure = self._lock.sure
        if sure and (last := sure[-1]).t_us is not None:
            lost = round((t_us - last.t_us) / self._lock.interval_us) - (frame.arrival - last.arrival)
            self.losses.update({"frames lost by the camera": lost} if lost > 0 else {})
        frame.doubts = doubts
        self._lock.trust(frame, t_us)
        return Timing(t_us, UNCERTAIN if doubts else None)
