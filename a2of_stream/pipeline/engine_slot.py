"""The engine that the loop has now, and the grid that it is for."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from a2of_stream.common.backoff import Backoff
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry, GeometrySettings
from a2of_stream.packets import FrameFormat

if TYPE_CHECKING:  # it imports torch, which bad input should not have to wait for
    from a2of_stream.pipeline.frame_maker import Maker

FIRST_RETRY_S, MAX_RETRY_S = 0.5, 30.0

log = logging.getLogger(__name__)


class EngineSlot:
    """One engine for good: its failure ends the job."""

    def __init__(self, maker: "Maker", geometry: Geometry) -> None:
        self.maker: Maker | None = maker
        self.geometry: Geometry | None = geometry
        self.errors = 0

    def follow(self, frame_format: FrameFormat) -> bool:
        """Sees each camera frame's format, and says whether the geometry has changed with it."""
        return False

    def tend(self) -> bool:
        """Whether a new engine has just taken over."""
        return False

    def worked(self) -> None:
        pass

    def failed(self, error: BaseException) -> None:
        raise error


class RecoveringSlot(EngineSlot):
    """After a failure or a change of size it opens a new engine in the background, while captured frames flow."""

    def __init__(
        self,
        maker: "Maker",
        geometry: Geometry,
        settings: GeometrySettings,
        sensor_size: Callable[[], tuple[int, int]],
        reopen: Callable[[Geometry], "Maker"],
    ) -> None:
        super().__init__(maker, geometry)
        self._settings, self._sensor_size, self._reopen = settings, sensor_size, reopen
        self._grids: tuple[FrameFormat, tuple[int, int]] = geometry.frame_format, sensor_size()
        self._thread, self._backoff = ThreadPoolExecutor(1, "engine"), Backoff(FIRST_RETRY_S, MAX_RETRY_S)
        self._opening: Future[Maker] | None = None

    def follow(self, frame_format: FrameFormat) -> bool:
        if (grids := (frame_format, self._sensor_size())) == self._grids:
            return False
        log.warning("the frames are now %s", frame_format, extra={"event": "frame_size_changed"})
        self._grids, self._opening, self.geometry, self.maker = grids, None, None, None
        self._backoff.reset()
        try:
            self.geometry = Geometry(self._settings, *grids)
        except InputError as error:
            log.warning("only captured frames are sent, because %s", error, extra={"event": "geometry_failed"})
        return True

    def tend(self) -> bool:
        if self._opening is None and self.maker is None and self.geometry and self._backoff.due:
            self._opening = self._thread.submit(self._reopen, self.geometry)
        if self._opening is None or not self._opening.done():
            return False
        opened, self._opening = self._opening, None
        if error := opened.exception():
            self.failed(error)
        else:
            self.maker = opened.result()
        return error is None

    def worked(self) -> None:
        self._backoff.reset()

    def failed(self, error: BaseException) -> None:
        from a2of_stream.common.cuda import raise_if_gpu_lost

        raise_if_gpu_lost()
        log.warning("the engine failed, and is opened again: %s", error, extra={"event": "engine_failed"})
        self.maker, self.errors = None, self.errors + 1
        self._backoff.failed()
