"""An engine, joined to the ring that holds its events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from a2of_stream.config import Processing
from a2of_stream.engine.engine import MAX_SLOTS, Batch, Engine, Fill
from a2of_stream.engine.lanes import Lanes
from a2of_stream.engine.loading import open_engine
from a2of_stream.events.ring import EventRing
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import A2OF, Network
from a2of_stream.model.weights import choose_weights, load_network
from a2of_stream.packets import EventBatch, Frame, make_events

OFFLINE_MAX_EVENTS = 1 << 27  # in one pair: 2 GiB, taken only if they come

Opener = Callable[..., Engine | Lanes]  # `open_engine`, or a cache of it


def configured_network(settings: Processing) -> A2OF:
    return load_network(choose_weights(settings.network, settings.weights))


def most_new_frames(settings: Processing) -> int:
    return settings.frames_per_pair - 1 if settings.frames_per_pair else MAX_SLOTS


class Maker(ABC):
    """What the loop hands events and pairs to."""

    name = "none"
    in_flight = 0  # batches and captured frames that may wait for it, so that it never waits for the loop

    def __init__(self, geometry: Geometry, device: str, max_events: int = OFFLINE_MAX_EVENTS) -> None:
        self.frame_format = geometry.output_format
        self.ring = EventRing(device, max_events, geometry.event_map)

    def push(self, batch: EventBatch, spent_until_us: int) -> int:
        """Returns how many events, needed still, had to go."""
        self.ring.release(spent_until_us)
        return self.ring.push(batch)

    def filler(self, use_events: bool) -> Fill:
        return self.ring.fill if use_events else self.ring.fill_empty

    @abstractmethod
    def batches(
        self, first: Frame, second: Frame, times_us: Sequence[int], with_flow: bool = False, use_events: bool = True
    ) -> Iterator[Batch]: ...


class FrameMaker(Maker):
    def __init__(
        self,
        network: Network,
        settings: Processing,
        geometry: Geometry,
        max_events: int = OFFLINE_MAX_EVENTS,
        overlap: bool = False,
        opener: Opener = open_engine,
    ) -> None:
        self.engine = opener(network, geometry.output_format, settings.engine, most_new_frames(settings), overlap)
        super().__init__(geometry, self.engine.device, max_events)
        self.name, self.in_flight = self.engine.name, 4 + 2 * self.engine.pairs_at_once

    def batches(
        self, first: Frame, second: Frame, times_us: Sequence[int], with_flow: bool = False, use_events: bool = True
    ) -> Iterator[Batch]:
        return self.engine.interpolate(first, second, times_us, self.filler(use_events), with_flow)


def warmed_maker(network: Network, settings: Processing, max_events: int, geometry: Geometry) -> FrameMaker:
    """Kernels are compiled and memory is touched in a first pair, which must not be a live one."""
    maker = FrameMaker(network, settings, geometry, max_events)
    blank = np.zeros(geometry.output_format.shape, np.uint8)
    maker.ring.push(EventBatch(make_events([1], [0], [0], [True]), 1))
    for size in sorted({maker.engine.slots, *maker.engine.batch_sizes}, reverse=True):
        for batch in maker.batches(Frame(blank, 0), Frame(blank, size + 1), range(1, size + 1), with_flow=True):
            batch.images()
    maker.ring.clear()
    return maker
