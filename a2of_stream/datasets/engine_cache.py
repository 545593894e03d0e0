"""The networks and engines that a process keeps from one recording to the next."""

from functools import lru_cache

from a2of_stream.config import Processing
from a2of_stream.datasets.receipts import stat_digest
from a2of_stream.engine.loading import open_engine
from a2of_stream.evaluation.rife import load_rife
from a2of_stream.model.network import Network
from a2of_stream.pipeline.frame_maker import configured_network

MAX_ENGINES = 4  # each holds device memory; one that has had to go is loaded from the disk again


class EngineCache:
    def __init__(self) -> None:
        self.open_engine = lru_cache(MAX_ENGINES)(open_engine)
        self._networks: dict[object, Network] = {}

    def network(self, settings: Processing) -> Network:
        # A cluster's worker outlives a run, and the weights may be replaced between two runs.
        key = settings.network, settings.weights, settings.weights and stat_digest(settings.weights)
        if key not in self._networks:
            self._networks[key] = configured_network(settings)
        return self._networks[key]

    def rife(self) -> Network:
        if "rife" not in self._networks:
            self._networks["rife"] = load_rife()
        return self._networks["rife"]
