"""An engine, joined to the ring that holds its events."""

from collections.abc import Iterator, Sequence

from a2of_stream.config import Processing
from a2of_stream.engine.engine import MAX_SLOTS, Batch
from a2of_stream.engine.loading import open_engine
from a2of_stream.events.ring import EventRing
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import A2OF, Network
from a2of_stream.model.weights import choose_weights, load_network
from a2of_stream.packets import Frame

OFFLINE_MAX_EVENTS = 1 << 27  # in one pair: 2 GiB, taken only if they come


def configured_network(settings: Processing) -> A2OF:
    return load_network(choose_weights(settings.network, settings.weights))


def most_new_frames(settings: Processing) -> int:
    return settings.frames_per_pair - 1 if settings.frames_per_pair else MAX_SLOTS


class FrameMaker:
    def __init__(
        self,
        network: Network,
        settings: Processing,
        geometry: Geometry,
        max_events: int = OFFLINE_MAX_EVENTS,
        overlap: bool = False,
    ) -> None:
        self.engine = open_engine(network, geometry.output_format, settings.engine, most_new_frames(settings), overlap)
        # Batches and captured frames that may wait for the engine, which then never waits for us.
        self.in_flight = 4 + 2 * self.engine.pairs_at_once
        self.ring = EventRing(self.engine.device, max_events, geometry.event_map)

    def batches(self, first: Frame, second: Frame, times_us: Sequence[int], with_flow: bool = False) -> Iterator[Batch]:
        return self.engine.interpolate(first, second, times_us, self.ring.fill, with_flow)
