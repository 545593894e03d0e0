"""From settings to a checked engine: choose a back end, build what is missing, and compare it with torch."""

import logging
import math
import platform
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch

from a2of_stream.common import cuda
from a2of_stream.engine.backends.backend import Backend, Program, gpu_name
from a2of_stream.engine.backends.openvino_backend import OpenVinoBackend
from a2of_stream.engine.backends.tensorrt_backend import TensorRtBackend, TensorRtRtxBackend, TorchTensorRtBackend
from a2of_stream.engine.backends.torch_backend import TorchBackend
from a2of_stream.engine.cache import CachedEngine, code_digest, weights_digest
from a2of_stream.engine.check import LEAST_PSNR_DB, checked_counts, psnr_against_torch_db
from a2of_stream.engine.engine import MAX_SLOTS, SLOTS_BYTES, Engine
from a2of_stream.engine.graphs import Graphs
from a2of_stream.engine.lanes import Lanes
from a2of_stream.engine.runner import LEAST_THREAD_PIXELS, Programs, SplitPrograms, Worker
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError, GpuLostError, InputError, first_line
from a2of_stream.model.network import Network
from a2of_stream.packets import FrameFormat

GPU_BACKENDS: list[type[Backend]] = [TensorRtBackend, TensorRtRtxBackend, TorchTensorRtBackend, TorchBackend]
CPU_BACKENDS: list[type[Backend]] = [OpenVinoBackend, TorchBackend]
MAX_PIXELS = 1 << 24  # an engine takes about half a kilobyte for each
BATCH_PIXELS = 4 << 20  # a larger batch fills no more of a GPU, and only takes its memory
SIDE_BY_SIDE_PIXELS = 2 << 20  # in all the copies of a graph, each of which takes memory of its own
MAX_LANES = 8

log = logging.getLogger(__name__)


def open_engine(
    network: Network,
    frame_format: FrameFormat,
    settings: EngineSettings,
    most_new_frames: int = MAX_SLOTS,
    overlap: bool = False,
    quiet: bool = False,
    on_build: Callable[[], None] = lambda: None,
) -> Engine | Lanes:
    """The fastest engine that matches torch, of those that `settings` allow.

    With `overlap` it makes more frames a second, if the next pairs come before the last one's frames are asked for.
    `on_build` is called if it is not in the cache, and so will take a while.
    """
    _check_size(frame_format)
    no_gpu = cuda.why_no_gpu() if settings.backend == "auto" else None
    reasons = [no_gpu] if no_gpu else []
    for backend, precision in _candidates(settings, reasons):
        if backend.cannot_run:
            raise InputError(f"the {backend.name} back end cannot run: {backend.cannot_run}")
        try:
            with cuda.SETUP_LOCK:  # torch's tracers and compilers serve one thread at a time, too
                build = _Build(backend, precision, network, frame_format, quiet)
                if not build.cached.is_sound():
                    on_build()
                engine = build.checked_engine(most_new_frames, overlap)
        except (InputError, GpuLostError):
            raise
        except Exception as error:  # each runtime fails with types of its own
            log.debug("the %s back end failed", backend.name, exc_info=True)
            cuda.raise_if_gpu_lost()
            reasons.append(f"{backend.name} {precision}: {first_line(error)}")
        else:
            # A GPU that is there and idle deserves a warning, which a Python program shows too.
            idle_gpu = engine.device == "cpu" and settings.backend == "auto" and shutil.which("nvidia-smi")
            why = f" ({'; '.join(reasons)})" if reasons else ""
            level = logging.WARNING if idle_gpu else logging.DEBUG if quiet else logging.INFO
            log.log(level, "engine: %s on %s%s", engine.name, backend.hardware, why)
            return engine
    raise EngineError(f"no engine works: {'; '.join(reasons)}")


def build_engine(
    network: Network, frame_format: FrameFormat, settings: EngineSettings, most_new_frames: int = MAX_SLOTS
) -> None:
    """Build ahead of time, for this machine or, with TensorRT-RTX, for another."""
    _check_size(frame_format)
    backend, precision = next(_candidates(settings, []))
    if backend.cannot_run:
        build = _Build(backend, precision, network, frame_format)
        with build.cached.locked():
            build.ensure_built()
        log.info("not compared with torch, because %s; its first use will do that", backend.cannot_run)
    else:
        open_engine(network, frame_format, settings, most_new_frames)


def planned_device(settings: EngineSettings) -> str:
    """Where the engine will run, on this machine or on the one that it is built for."""
    backend, _ = next(_candidates(settings, []))
    return "cuda" if backend.cannot_run else backend.device


def _check_size(frame_format: FrameFormat) -> None:
    if frame_format.height * frame_format.width > MAX_PIXELS:
        raise InputError(f"{frame_format} is over the limit of 4096×4096 pixels in all: reduce it with crop or scale")


def backend_kinds(settings: EngineSettings) -> list[type[Backend]]:
    """Those that `settings` allow, in the order in which they are tried."""
    if settings.backend != "auto":
        return [next(kind for kind in GPU_BACKENDS + CPU_BACKENDS if kind.name == settings.backend)]
    return GPU_BACKENDS + CPU_BACKENDS[:1] if torch.cuda.is_available() else CPU_BACKENDS


def _candidates(settings: EngineSettings, reasons: list[str]) -> Iterator[tuple[Backend, str]]:
    offered = False
    for kind in backend_kinds(settings):
        try:
            backend = kind(settings)
            if settings.precision not in ("auto", *backend.precisions):
                raise EngineError(f"here it has {' and '.join(backend.precisions)}, but not {settings.precision}")
        except EngineError as error:
            reasons.append(f"{kind.name}: {error}")
            continue
        offered = True
        yield from ((backend, name) for name in backend.precisions if settings.precision in ("auto", name))
    if not offered:
        raise InputError(f"cannot use the back end: {'; '.join(reasons)}")


class _Part(NamedTuple):
    graph: torch.nn.Module
    inputs: Callable[[], Sequence[torch.Tensor]]


def _parts(graphs: Graphs, batch_sizes: Sequence[int], on_cpu: bool) -> dict[str, _Part]:
    if on_cpu and graphs.split:
        return {
            "pwc": _Part(graphs.split.pwc, graphs.pair_inputs),
            "context": _Part(graphs.split.context, graphs.context_inputs),
            "motion": _Part(graphs.split.motion, partial(graphs.between_inputs, 1)),
            "fusion": _Part(graphs.split.fusion, graphs.fusion_inputs),
        }
    batches = {f"between{size}": _Part(graphs.between, partial(graphs.between_inputs, size)) for size in batch_sizes}
    return {"pair": _Part(graphs.pair, graphs.pair_inputs)} | batches


class _Build:
    def __init__(
        self, backend: Backend, precision: str, network: Network, frame_format: FrameFormat, quiet: bool = False
    ) -> None:
        self._detail_level = logging.DEBUG if quiet else logging.INFO
        self._backend, self._precision, self._network = backend, precision, network
        self._graphs = Graphs(network, frame_format, precision, backend.device, backend.level_dtype)
        pixels, on_cpu = frame_format.height * frame_format.width, backend.device == "cpu" and not backend.cannot_run
        batches = not (on_cpu or network.predicts)
        self._sizes = [1] + [size for size in (2, 4, 8) if size * pixels <= BATCH_PIXELS and batches]
        self._parts = _parts(self._graphs, self._sizes, on_cpu)
        key = {
            "weights": weights_digest(network),
            **frame_format._asdict(),
            "precision": precision,
            "backend": backend.name,
            "version": backend.version,
            "hardware": backend.hardware,
            "code": code_digest(),
        }
        self._machine = platform.node() + (f", {gpu_name()}" if backend.device == "cuda" else "")
        label = f"{backend.name}-{frame_format.width}x{frame_format.height}x{frame_format.channels}-{precision}"
        self.cached = CachedEngine(backend.settings.directory, label, key)

    def ensure_built(self) -> None:
        if self.cached.is_sound():
            return
        log.info("building an engine, once, into %s", self.cached.folder)
        self.cached.clear()
        for step, (name, part) in enumerate(self._parts.items(), 1):
            log.log(self._detail_level, "  %d of %d: %s", step, len(self._parts), name)
            self._backend.build(part.graph, part.inputs(), self.cached.folder / name)
        self.cached.seal()

    def checked_engine(self, most_new_frames: int, overlap: bool) -> Engine | Lanes:
        with self.cached.locked():
            self.ensure_built()
            self._require(self.cached.checks_db.get(self._machine, LEAST_PSNR_DB))
            try:
                engines = self._load(most_new_frames, overlap)
                psnr_db = self._check(engines)
            except Exception:
                self._raise_if_it_lost_the_gpu()
                raise
        self._require(psnr_db)
        return Lanes(engines) if len(engines) > 1 else engines[0]

    def _check(self, engines: list[Engine]) -> float:
        """A verdict holds for one machine, and for one way of running the graphs side by side and in batches."""
        first, threads = engines[0], self._backend.settings.threads or "all"
        form = f"{len(engines)} at once, {threads} threads, batches {first.batch_sizes}, passes {checked_counts(first)}"
        key = f"{self._machine}: {form}"
        if key not in self.cached.checks_db:
            psnr_db = psnr_against_torch_db(engines, Graphs(self._network, first.frame_format, "float32", first.device))
            log.log(self._detail_level, "  against torch on the built-in pair: %.1f dB", psnr_db)
            self.cached.checks_db[key] = round(psnr_db, 2)
            self.cached.seal()
            with suppress(RuntimeError):  # it fails after a failed capture
                torch.cuda.empty_cache()
        return self.cached.checks_db[key]

    def _require(self, psnr_db: float) -> None:
        if not psnr_db >= LEAST_PSNR_DB:
            raise EngineError(
                f"only {psnr_db} dB against torch, where {LEAST_PSNR_DB} is needed; "
                f"delete {self.cached.folder} to try again"
            )

    def _raise_if_it_lost_the_gpu(self) -> None:
        """An engine that has never passed here is taken to be the cause, or every restart would end as this one."""
        try:
            cuda.raise_if_gpu_lost()
        except GpuLostError:
            if not any(key.startswith(self._machine) for key in self.cached.checks_db):
                self.cached.checks_db[self._machine] = 0.0
                self.cached.seal()
            raise

    def _load(self, most_new_frames: int, overlap: bool) -> list[Engine]:
        height, width, _ = self._graphs.frame_format
        copies = max(SIDE_BY_SIDE_PIXELS // (height * width), 1)
        lanes, share = self._backend.divided(min(copies, MAX_LANES)) if overlap else (1, self._backend)
        if lanes == 1:
            return [self._engine(self._backend, most_new_frames, SLOTS_BYTES, twice=copies > 1 and most_new_frames > 1)]
        with ThreadPoolExecutor(lanes) as threads:
            loading = [threads.submit(self._engine, share, most_new_frames, SLOTS_BYTES // lanes) for _ in range(lanes)]
        return [engine.result() for engine in loading]

    def _engine(self, backend: Backend, most_new_frames: int, slots_bytes: int, twice: bool = False) -> Engine:
        programs = self._split_programs(backend, twice) if "motion" in self._parts else self._programs(backend, twice)
        return Engine(f"{backend.name} {self._precision}", programs, self._graphs.layout, most_new_frames, slots_bytes)

    def _program(self, backend: Backend, name: str) -> Program:
        return backend.load(self._parts[name].graph, self.cached.folder / name)

    def _programs(self, backend: Backend, twice: bool) -> Programs:
        batches = {size: self._program(backend, f"between{size}") for size in self._sizes}
        if twice and (doubled := batches[1].twice()):
            batches[2] = doubled
        return Programs(self._program(backend, "pair"), batches)

    def _split_programs(self, backend: Backend, twice: bool) -> SplitPrograms:
        def worker(share: Backend) -> Worker:
            return Worker(self._program(share, "motion"), self._program(share, "fusion"))

        count, half = backend.divided(2)
        alone = half if math.prod(self._graphs.padded_size) < LEAST_THREAD_PIXELS else backend
        workers = {1: [worker(alone)]}
        if twice and count == 2:
            workers[2] = [workers[1][0] if alone is half else worker(half), worker(half)]
        return SplitPrograms(self._program(alone, "pwc"), self._program(alone, "context"), workers)
