"""The loop's work for interpolation: each pair that is ready becomes its new frames, and then its captured one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from a2of_stream.packets import FrameFormat, host_now_us
from a2of_stream.pipeline.engine_slot import EngineSlot
from a2of_stream.pipeline.outbox import Outbox
from a2of_stream.pipeline.pairing import Pair, Pairing
from a2of_stream.pipeline.policy import Policy, Timing
from a2of_stream.pipeline.schedule import Schedule
from a2of_stream.pipeline.statistics import Statistics

if TYPE_CHECKING:  # it imports torch
    from a2of_stream.engine.engine import Made

FRAMES_ALONE = "no time for the network"
_LOOP = "loop"  # the break at which a recording starts again, which loses nothing


class PairStage:
    """`on_burst` is told how many frames are about to go out together."""

    def __init__(
        self,
        pairing: Pairing,
        schedule: Schedule,
        engine: EngineSlot,
        policy: Policy,
        outbox: Outbox,
        statistics: Statistics,
        on_burst: Callable[[int], None],
    ) -> None:
        self.pairing, self._schedule, self._engine, self._on_burst = pairing, schedule, engine, on_burst
        self._policy, self._outbox, self._statistics = policy, outbox, statistics
        self._current: tuple[Pair, Iterator[None]] | None = None

    def spent_until_us(self) -> int:
        first = self._current and self._current[0].first
        return first.t_us if first else self.pairing.spent_until_us()

    def work(self, on_pair: Callable[[], None], one_batch: bool = False) -> bool:
        """With `one_batch` it pauses after that, and returns True, so that ticks need not wait for a whole pair."""
        while True:
            if self._current is None:
                if (pair := self.pairing.take(self._policy.now_us())) is None:
                    return False
                on_pair()
                self._current = pair, self._steps(pair, overtaken=self.pairing.backlog > 0)
            for _ in self._current[1]:
                if one_batch:
                    return True
            self._current = None

    def _steps(self, pair: Pair, overtaken: bool) -> Iterator[None]:
        policy, outbox, totals = self._policy, self._outbox, self._statistics.totals
        started_us, sinks_us, finishing_us = host_now_us(), outbox.sinks_us, outbox.finishing_us
        wanted, made_before = policy.wanted(pair, self._schedule), totals["new"]
        for batch, degraded in self._batches(pair) if wanted else ():
            outbox.put_made(batch, degraded)
            outbox.deliver(self._in_flight)
            yield
        if not policy.overlaps_pairs:
            outbox.deliver()
        made = wanted if policy.overlaps_pairs else totals["new"] - made_before
        self._count_losses(pair, wanted - made)
        if policy.is_stale(pair, overtaken):
            self._statistics.losses["captured frames shed"] += 1
            return
        if self._schedule.shows(pair.second.t_us):
            outbox.put(pair.second)
        elif wanted and not made:
            outbox.put(replace(pair.second, degraded="off the grid"))
        outbox.deliver(self._in_flight)
        timing = Timing(started_us, host_now_us(), outbox.sinks_us - sinks_us, outbox.finishing_us - finishing_us)
        policy.observe(pair, made, timing, self._statistics)
        if made:
            self._engine.worked()

    def _batches(self, pair: Pair) -> Iterator[tuple["Made", str | None]]:
        """Starts each batch of new frames. It stops where the engine has failed."""
        maker, outbox = self._engine.maker, self._outbox
        if pair.first is None or maker is None or maker.frame_format != FrameFormat.of(pair.second.image):
            return
        from a2of_stream.engine.runner import Extras  # late: it imports torch, which a maker has done by now

        times_us, keys, plan = self._policy.choose(pair, self._schedule, maker, maker.plan(pair.analysis))
        self._on_burst(len(times_us) + 1)
        extras = Extras(outbox.wants_flow, outbox.wants_confidence)
        degraded = pair.degraded or (FRAMES_ALONE if plan.pixels and not keys else None)
        try:
            for made in maker.interpolate(pair.first, pair.second, times_us, plan, keys, extras) if times_us else ():
                yield made, degraded
                if self._engine.maker is not maker:
                    return
        except Exception as error:  # whatever a runtime raises
            outbox.engine_failed(error)

    @property
    def _in_flight(self) -> int:
        return self._engine.maker.in_flight if self._engine.maker else 0

    def _count_losses(self, pair: Pair, unmade: int) -> None:
        losses, engine = self._statistics.losses, self._engine
        if engine.maker or engine.failing:
            losses["new frames shed" if engine.maker else "new frames with no engine"] += unmade
        if pair.cause and pair.cause != _LOOP:
            losses[f"pairs across a {pair.cause}"] += 1
        if pair.degraded:
            losses[f"pairs with {pair.degraded}"] += 1
