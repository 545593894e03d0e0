"""The loop's work for prediction: each tick that is due becomes a frame, at once."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from a2of_stream.packets import Frame, FrameFormat, host_now_us
from a2of_stream.pipeline.engine_slot import EngineSlot
from a2of_stream.pipeline.outbox import Outbox
from a2of_stream.pipeline.policy import Policy
from a2of_stream.pipeline.schedule import Schedule, TickTime
from a2of_stream.pipeline.statistics import Statistics
from a2of_stream.pipeline.ticks import Ticker

if TYPE_CHECKING:  # it imports torch
    from a2of_stream.pipeline.frame_maker import Maker


class TickStage:
    def __init__(
        self,
        ticker: Ticker,
        schedule: Schedule,
        engine: EngineSlot,
        policy: Policy,
        outbox: Outbox,
        statistics: Statistics,
    ) -> None:
        self.ticker, self.schedule, self._engine = ticker, schedule, engine
        self._policy, self._outbox, self._statistics = policy, outbox, statistics
        self._tick_us = 0  # what the last one took

    def work(self) -> None:
        ticker, policy = self.ticker, self._policy
        while True:
            time = policy.next_tick(ticker, self.schedule) if ticker.last else None
            if ticker.is_replaced(time):
                self._advance(time)
            elif time is None or not policy.is_due(ticker, time.t_us):
                return
            elif policy.is_superseded(ticker, time, self._tick_us):
                ticker.after_us = time.t_us
                self._statistics.losses["predicted frames shed"] += self._engine.maker is not None
            else:
                self._send(time.t_us, policy.tick_budget_us(ticker, time))

    def _advance(self, time: TickTime | None) -> None:
        ticker = self.ticker
        if ticker.advance() and not ticker.upcoming:
            budget_us = self._policy.tick_budget_us(ticker, time) if time else None
            tick = ticker.tick(ticker.after_us)._replace(budget_us=budget_us)
            self._with_maker(lambda maker: maker.catch_up(tick))

    def _send(self, t_us: int, budget_us: int | None) -> None:
        ticker, started_us = self.ticker, host_now_us()
        assert ticker.last
        frame: Frame | None = ticker.last
        if t_us == ticker.last.t_us:
            ticker.after_us = t_us
        else:
            tick = ticker.tick(t_us, self._policy.events_overdue(ticker, t_us))._replace(budget_us=budget_us)
            frame = self._with_maker(lambda maker: maker.predict(tick, self._outbox.wants_confidence))
        if frame:
            self._outbox.send_predicted(replace(frame, predicted_from_us=ticker.last.t_us))
            self._tick_us = host_now_us() - started_us
            if ticker.events_host_us and not frame.degraded:
                self._statistics.latency(prediction=host_now_us() - ticker.events_host_us)

    def _with_maker(self, use: Callable[["Maker"], Frame | None]) -> Frame | None:
        maker, last = self._engine.maker, self.ticker.last
        if maker is None or last is None or maker.frame_format != FrameFormat.of(last.image):
            return None
        try:
            frame = use(maker)
        except Exception as error:  # whatever a runtime raises
            self._outbox.engine_failed(error)
            return None
        self._engine.worked()
        return frame
