"""The engine that the loop has now, and the grid that it is for."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from a2of_stream.common.backoff import Backoff
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry, GeometrySettings
from a2of_stream.packets import FrameFormat

if TYPE_CHECKING:  # it imports torch, which bad input should not have to wait for
    from a2of_stream.pipeline.frame_maker import Maker

FIRST_RETRY_S, MAX_RETRY_S = 0.5, 30.0

log = logging.getLogger(__name__)


def in_background(open_maker: Callable[[], "Maker"]) -> "Future[Maker]":
    thread = ThreadPoolExecutor(1, "engine")
    opening = thread.submit(open_maker)
    thread.shutdown(wait=False)
    return opening


class EngineSlot:
    """One engine for good: its failure ends the job."""

    def __init__(self, maker: "Maker | None", geometry: Geometry) -> None:
        self.maker: Maker | None = maker
        self.geometry: Geometry | None = geometry
        self.errors = 0
        self.failing = False  # or else a missing engine is only being built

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
    """At first, after a failure or at a new size, it opens an engine in the background while captured frames flow."""

    def __init__(
        self,
        maker: "Maker | Future[Maker]",
        geometry: Geometry,
        settings: GeometrySettings,
        sensor_size: Callable[[], tuple[int, int]],
        reopen: Callable[[Geometry], "Maker"],
    ) -> None:
        super().__init__(None if isinstance(maker, Future) else maker, geometry)
        self._settings, self._sensor_size, self._reopen = settings, sensor_size, reopen
        self._grids: tuple[FrameFormat, tuple[int, int]] = geometry.frame_format, sensor_size()
        self._backoff = Backoff(FIRST_RETRY_S, MAX_RETRY_S)
        self._opening = maker if isinstance(maker, Future) else None
        self.has_opened = self._opening is None

    def follow(self, frame_format: FrameFormat) -> bool:
        if (grids := (frame_format, self._sensor_size())) == self._grids:
            return False
        log.warning("the frames are now %s", frame_format, extra={"event": "frame_size_changed"})
        self._grids, self._opening, self.geometry, self.maker = grids, None, None, None
        self._backoff.reset()
        self.failing = False
        try:
            self.geometry = Geometry(self._settings, *grids)
        except InputError as error:
            self.failing = True
            log.warning("only captured frames are sent, because %s", error, extra={"event": "geometry_failed"})
        return True

    def tend(self) -> bool:
        if self._opening is None and self.maker is None and self.geometry and self._backoff.due:
            self._opening = in_background(partial(self._reopen, self.geometry))
        if self._opening is None or not self._opening.done():
            return False
        opened, self._opening = self._opening, None
        if (error := opened.exception()) and self.has_opened:
            self.failed(error)
        else:  # if the very first one fails, the settings are at fault
            self.maker, self.has_opened, self.failing = opened.result(), True, False
        return error is None

    def worked(self) -> None:
        self._backoff.reset()

    def failed(self, error: BaseException) -> None:
        from a2of_stream.common.cuda import raise_if_gpu_lost

        raise_if_gpu_lost()
        log.warning("the engine failed, and is opened again: %s", error, extra={"event": "engine_failed"})
        self.maker, self.errors, self.failing = None, self.errors + 1, True
        self._backoff.failed()
