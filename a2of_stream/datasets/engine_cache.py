"""The networks and engines that a process keeps from one recording to the next."""

from functools import lru_cache

from a2of_stream.config import Processing
from a2of_stream.datasets.receipts import stat_digest
from a2of_stream.engine.loading import open_engine
from a2of_stream.evaluation.rife import load_rife
from a2of_stream.model.network import Network
from a2of_stream.pipeline.frame_maker import configured_networks

MAX_ENGINES = 16  # a frame size takes up to six, and each holds device memory


class EngineCache:
    def __init__(self) -> None:
        self.open_engine = lru_cache(MAX_ENGINES)(open_engine)
        self._networks: dict[object, list[Network]] = {}

    def networks(self, settings: Processing) -> list[Network]:
        # A cluster's worker outlives a run, and the weights may be replaced between two runs.
        files = [(path, path and stat_digest(path)) for path in (settings.weights, settings.predictor_weights)]
        key = settings.network, settings.interpolates, settings.predicts, *files
        if key not in self._networks:
            self._networks[key] = configured_networks(settings)
        return self._networks[key]

    def rife(self) -> Network:
        if "rife" not in self._networks:
            self._networks["rife"] = [load_rife()]
        return self._networks["rife"][0]
