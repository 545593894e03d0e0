"""The latest live frames whose exposures are known, from which those of the next are counted."""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from a2of_stream.timesync.matching import View

KEPT_FRAMES = 16
MAX_BRIDGED_FRAMES = 6
MIN_LATENCIES, MAX_LATENCIES, RECENT_LATENCIES = 50, 512, 128
MARGIN_RANK = 10  # among the latencies, from the least
LATE_PERIODS = 0.7  # beyond the least latency: such a frame can be taken for the next one
MAX_LATE_SHARE = 0.1  # with more, a frame that seems to be on time proves little
MIN_LATE_SHARE, ACCEPTED_RISK = 0.01, 1e-4


@dataclass(frozen=True, eq=False)
class Arrived:
    view: View
    host_us: int
    exposure_us: int | None
    arrival: int  # how many came before it
    number: int  # the same, with those that the camera's counter shows as lost
    counted: bool  # whether `number` comes from that counter


class Anchor(NamedTuple):
    frame: Arrived
    t_us: int
    unconfirmed: int = 0  # if it rests on arrival alone: how many frames must yet follow in step to bear it out


class Anchors:
    def __init__(self) -> None:
        self.chain: deque[Anchor] = deque(maxlen=KEPT_FRAMES)
        self._latencies_us: deque[int] = deque(maxlen=MAX_LATENCIES)  # from exposure to arrival; the latest first

    @property
    def last(self) -> Anchor | None:
        return self.chain[-1] if self.chain else None

    def add(self, anchor: Anchor, arrival_us: int) -> None:
        self.chain.append(anchor)
        if not anchor.unconfirmed:
            self._latencies_us.appendleft(arrival_us - anchor.t_us)

    def cut(self) -> None:
        """The chain may be wrong. The latencies stay."""
        self.chain.clear()

    def time_us(self, frame: Arrived) -> int | None:
        return next((anchor.t_us for anchor in self.chain if anchor.frame is frame), None)

    def reach(self, frame: Arrived) -> bool:
        """Whether the events since the last anchor can still tell this frame's time."""
        return bool(self.chain) and frame.number - self.chain[-1].frame.number <= MAX_BRIDGED_FRAMES

    def least_latency_us(self) -> int:
        """A safe bound: as far below the least that was seen as that of `MARGIN_RANK` lies above it."""
        if len(self._latencies_us) < MIN_LATENCIES:
            return 0
        least_us, *_, margin_rank_us = heapq.nsmallest(MARGIN_RANK, self._latencies_us)
        return max(2 * least_us - margin_rank_us, 0)

    def late_share(self, period_us: float) -> float:
        recent_us = list(islice(self._latencies_us, RECENT_LATENCIES))
        late_us = min(recent_us, default=0) + LATE_PERIODS * period_us
        return sum(latency_us > late_us for latency_us in recent_us) / max(len(recent_us), 1)

    def confirmations(self, period_us: float) -> int:
        """How many frames must follow one in step before it is unlikely that they are all late by a period."""
        share = self.late_share(period_us) if len(self._latencies_us) >= MIN_LATENCIES else MAX_LATE_SHARE
        return round(math.log(ACCEPTED_RISK) / math.log(min(max(share, MIN_LATE_SHARE), MAX_LATE_SHARE)))
