"""A network's engines for one frame format: one for the whole frame, and a few for smaller canvases."""

from collections.abc import Callable

from a2of_stream.engine.engine import Engine
from a2of_stream.engine.lanes import Lanes
from a2of_stream.engine.loading import open_engine
from a2of_stream.engine.regions import USUAL_PATH_PX, Regions, Size, find_regions
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.events.activity import Blocks
from a2of_stream.events.maps import TILE_PX
from a2of_stream.model.network import A2OF, Network
from a2of_stream.packets import FrameFormat

# Shares of the frame's height and width. A GPU has fewer, since each takes minutes to build, and its frames are so
# cheap that only a small canvas repays the host's compositing.
SHARES = {"cpu": ((0.27, 0.27), (0.4, 0.4), (0.48, 0.48), (0.4, 1), (0.72, 1)), "cuda": ((0.4, 0.4),)}
LEAST_PIXELS = {"cpu": 80 * 96, "cuda": 256 * 256}  # below that an engine's time hardly falls

Opener = Callable[..., Engine | Lanes]  # `open_engine`, or a cache of it


def canvas_sizes(network: Network, frame_format: FrameFormat, settings: EngineSettings, device: str) -> list[Size]:
    """From the smallest."""
    if not is_sparse(network, settings):
        return []
    sizes = {
        (_whole_tiles(frame_format.height * height), _whole_tiles(frame_format.width * width))
        for height, width in SHARES[device]
    }
    return sorted((x for x in sizes if x[0] * x[1] >= LEAST_PIXELS[device]), key=lambda x: (x[0] * x[1], x))


def is_sparse(network: Network, settings: EngineSettings) -> bool:
    """A peer is not told where anything changed."""
    return settings.sparse and isinstance(network, A2OF)


def _whole_tiles(side_px: float) -> int:
    return int(-(-side_px // TILE_PX)) * TILE_PX


class Canvases:
    """The smaller engines are opened when they are first needed."""

    def __init__(
        self,
        network: Network,
        frame_format: FrameFormat,
        settings: EngineSettings,
        most_new_frames: int,
        overlap: bool = False,
        opener: Opener = open_engine,
    ) -> None:
        self.dense = opener(network, frame_format, settings, most_new_frames, overlap)
        self.sparse = is_sparse(network, settings)
        self.sizes = canvas_sizes(network, frame_format, settings, self.dense.device)
        backend, precision = self.dense.name.split()
        self.settings = settings.model_copy(update={"backend": backend, "precision": precision})
        self._engines: dict[Size, Engine | Lanes] = {}
        self._open: Callable[[Size], Engine | Lanes] = lambda size: opener(
            network, FrameFormat(*size, frame_format.channels), self.settings, most_new_frames, overlap, True
        )

    def regions(self, changed: Blocks, path_px: float | None = USUAL_PATH_PX) -> Regions | None:
        """None for the whole frame."""
        return find_regions(changed, self.sizes, path_px) if self.sparse else None

    def engine(self, size: Size | None) -> Engine | Lanes:
        if size is not None and size not in self._engines:
            self._engines[size] = self._open(size)
        return self.dense if size is None else self._engines[size]
