"""What every user of a GPU needs: graphs, transfers beside the computation, and a diagnosis when it fails.

"The computation" is the current stream. Nothing here makes the host wait for it, unless the host is far ahead.
"""

import functools
import gc
import logging
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.errors import GpuLostError, first_line

# Torch allows one capture at a time in a process, and a compiler's wait for the whole device would break it.
SETUP_LOCK = threading.RLock()
WARM_UP_RUNS = 2  # libraries set themselves up in their first runs, which a graph cannot hold
STAGING_BUFFERS = 4

Launch = Callable[[], object]
log = logging.getLogger(__name__)


def why_no_gpu() -> str | None:
    if torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        return "torch finds no CUDA GPU: it is built without CUDA"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        if "too old" in str(error) or "insufficient" in str(error):
            return (
                f"the NVIDIA driver is too old for torch's CUDA {torch.version.cuda}: update the driver, "
                "or install a torch that is built for the CUDA version that nvidia-smi shows"
            )
        return f"torch finds no CUDA GPU: {first_line(error).partition('. ')[0]}"
    return "torch finds no CUDA GPU"


def raise_if_gpu_lost() -> None:
    """After an error. A sticky one, such as an illegal address, fails every later call in the process."""
    if torch.cuda.is_initialized():
        try:
            torch.cuda.current_stream().synchronize()
        except RuntimeError as error:
            raise GpuLostError(f"the GPU has failed, and only a new process can use it: {first_line(error)}") from error


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    """Torch deals streams from a pool for each priority, so no other thread's work can come onto this one."""
    return torch.cuda.Stream(priority=-1)


class GraphPool:
    """Its graphs share their scratch memory, so they must run in turn and leave their results elsewhere."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []  # the pool lives as long as one of them
        self._can_capture = True

    def capture(self, launch: Launch, warm_up: Launch | None = None) -> Launch:
        """`launch` as one CUDA graph, or as it is if it cannot be captured. First `warm_up` runs, or else `launch`."""
        with SETUP_LOCK:
            stream, computation = _capture_stream(), torch.cuda.current_stream()
            stream.wait_stream(computation)
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_RUNS):
                    (warm_up or launch)()
            computation.wait_stream(stream)
            if not self._can_capture:
                return launch
            try:
                with torch.cuda.stream(stream):
                    self._graphs.append(self._capture(launch))
            except Exception as error:  # each runtime fails with types of its own
                raise_if_gpu_lost()
                log.warning("running without CUDA graphs, and more slowly, because of: %s", first_line(error))
                self._can_capture = False  # the pool stays taken
                return launch
        return _Replay(self._graphs[-1], launch)

    def _capture(self, launch: Launch) -> torch.cuda.CUDAGraph:
        """Not with `torch.cuda.graph`, which stalls the device, and stays on its stream after a failure."""
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        gc.disable()  # freeing another graph would break the capture
        try:
            launch()
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        else:
            graph.capture_end()
        finally:
            if collecting:
                gc.enable()
        return graph


class _Replay:
    def __init__(self, graph: torch.cuda.CUDAGraph, launch: Launch) -> None:
        self._graph = graph
        self._launch = launch  # holds the tensors and contexts whose addresses are in the graph

    def __call__(self) -> None:
        self._graph.replay()


class Uploader:
    """Copies from a few pinned buffers, in turn, on a stream of its own."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        self._stream, self._released = torch.cuda.Stream(), torch.cuda.Event()
        self._pinned = [torch.empty(*shape, dtype=dtype, pin_memory=True) for _ in range(STAGING_BUFFERS)]
        self._sent = [torch.cuda.Event() for _ in self._pinned]
        self._turn = 0
        self.release()

    def staging(self) -> NDArray:
        """The buffer that the next `send` reads."""
        self._sent[self._turn].synchronize()
        return self._pinned[self._turn].numpy()

    def send(self, *targets: Tensor) -> None:
        """Fill `targets`, one after the other, from the buffer's first rows."""
        self._stream.wait_event(self._released)
        start = 0
        with torch.cuda.stream(self._stream):
            for target in targets:
                target.copy_(self._pinned[self._turn][start : start + len(target)], non_blocking=True)
                start += len(target)
        self._sent[self._turn].record(self._stream)
        self._turn = (self._turn + 1) % len(self._pinned)

    def acquire(self) -> None:
        """The computation is about to read the targets."""
        torch.cuda.current_stream().wait_stream(self._stream)

    def release(self) -> None:
        """The computation has queued all its use of the targets, which may be overwritten after that."""
        self._released.record()


class Downloader:
    """Copies into pinned buffers on a stream of its own. A buffer is used again when no array refers to it."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._free: defaultdict[tuple[torch.Size, torch.dtype], list[Tensor]] = defaultdict(list)

    def fetch(self, sources: Sequence[Tensor]) -> tuple[list[NDArray], torch.cuda.Event]:
        """Copies of what the computation has queued so far, and the event of their arrival."""
        self._stream.wait_stream(torch.cuda.current_stream())
        arrays = []
        with torch.cuda.stream(self._stream):
            for source in sources:
                free = self._free[source.shape, source.dtype]
                pinned = free.pop() if free else torch.empty(source.shape, dtype=source.dtype, pin_memory=True)
                arrays.append(pinned.copy_(source, non_blocking=True).numpy())
                weakref.finalize(arrays[-1], free.append, pinned)
        return arrays, self._stream.record_event()

    def acquire(self) -> None:
        """The computation is about to overwrite the sources."""
        torch.cuda.current_stream().wait_stream(self._stream)
