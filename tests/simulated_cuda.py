"""A GPU made of CPU tensors, on which the real CUDA paths run.

Each stream has a vector clock, so a missing wait shows as a race whatever the timing. A download arrives only when the
host has waited for it. A graph replays the operations that it recorded, with their addresses and constants. What CUDA
forbids, it refuses. It does not model the caching allocator, nor any kernel's own faults.
"""

import importlib.util
import math
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
POISON = 0xA5
NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "lift_fresh"}
NEEDS_THE_HOST = {"_local_scalar_dense", "nonzero", "equal", "masked_select"}
FROM_LISTS = (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)


class Memory:
    def __init__(self, kind, graph=None):
        self.kind, self.graph, self.accesses = kind, graph, {}


def memory(tensor):
    return getattr(tensor.untyped_storage(), "simulated", None)


def kind(tensor):
    return memory(tensor).kind if memory(tensor) else "host"


def tensors(*trees):
    return [x for x in tree_leaves(trees) if isinstance(x, torch.Tensor)]


def merge(clock, other):
    for stream, tick in other.items():
        clock[stream] = max(clock.get(stream, 0), tick)


def call_site():
    """The product's innermost two frames."""
    names, frame = [], sys._getframe()
    while frame and len(names) < 2:
        if Path(frame.f_code.co_filename).parent.name != "tests" and "/a2of_stream/" in frame.f_code.co_filename:
            names.append(f"{Path(frame.f_code.co_filename).stem}.{frame.f_code.co_name}:{frame.f_lineno}")
        frame = frame.f_back
    return " < ".join(names)


@contextmanager
def plain_torch():
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


class Stream:
    def __init__(self, gpu, priority=0):
        self.gpu, self.clock, self.graph, self.cuda_stream = gpu, {}, None, id(self)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def wait_event(self, event):
        if self.gpu.does_wait():
            merge(self.clock, event.clock)

    def record_event(self):
        event = Event(self.gpu)
        event.record(self)
        return event

    def synchronize(self):
        self.gpu.host_waits_for(self.clock)

    def is_capturing(self):
        return self.graph is not None


class Event:
    def __init__(self, gpu):
        self.gpu, self.clock, self._asked = gpu, {}, False

    def record(self, stream=None):
        self.clock, self._asked = dict((stream or self.gpu.current).clock), False

    def query(self):
        """Never ready when it is first asked."""
        ready, self._asked = self._asked, True
        if ready:
            self.gpu.host_waits_for(self.clock)
        return ready

    def synchronize(self):
        if self.gpu.does_wait():
            self.gpu.host_waits_for(self.clock)


class Graph:
    def __init__(self, gpu):
        self.gpu, self.broken = gpu, False
        self.steps, self.accesses, self.row_writes = [], [], []

    def capture_begin(self, pool=None, capture_error_mode="global"):
        if self.gpu.current is self.gpu.default:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        if self.gpu.capturing or pool in self.gpu.taken_pools:
            raise RuntimeError("another capture is underway")
        self.gpu.taken_pools.add(pool)
        self.gpu.capturing = self.gpu.current.graph = self
        self._pool = pool

    def capture_end(self):
        self.gpu.capturing = self.gpu.current.graph = None
        if self.broken:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        self.gpu.taken_pools.remove(self._pool)
        self.gpu.counts["captures"] += 1

    def replay(self):
        with plain_torch():
            for step in self.steps:
                step()
            rows = [target[row] for target, index in self.row_writes for row in index.tolist()]
            self.gpu.launch([*self.accesses, *self.gpu.accesses(rows, True)])


class _Placement(TorchFunctionMode):
    """Makes "cuda" a property of a CPU tensor's storage."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        gpu, kwargs = self.gpu, dict(kwargs or {})
        place = "cuda" if any(kind(x) == "cuda" for x in tensors(args, kwargs)) else "host"
        if place == "cuda":
            if func in (torch.Tensor.device.__get__, torch.Tensor.is_cuda.__get__, torch.Tensor.is_cpu.__get__):
                return {"device": CUDA, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
            if func is torch.Tensor.numpy:
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            if func is torch.Tensor.tolist:
                gpu.current.synchronize()
                return func(*args)
        if func is torch.Tensor.cpu:
            func, args = torch.Tensor.to, (args[0], "cpu")
        if func is torch.Tensor.to:
            device, dtype, _, memory_format = torch._C._nn._parse_to(*args[1:], **kwargs)
            if device is not None and device.type != "meta" and (device.type == "cuda") != (place == "cuda"):
                with gpu.creating("cuda" if device.type == "cuda" else "host"):
                    return torch.empty_like(args[0], dtype=dtype).copy_(args[0])
            if device is not None and device.type == "cuda":
                args, kwargs = (args[0], "cpu", dtype), {"memory_format": memory_format}
        elif kwargs.get("device") is not None and (wanted := torch.device(kwargs["device"]).type) != "meta":
            place, kwargs["device"] = "cuda" if wanted == "cuda" else "host", "cpu"
        if kwargs.pop("pin_memory", False):
            place = "pinned"
        if func in FROM_LISTS and place == "cuda":
            with gpu.creating("host"):
                source = func(*args, **kwargs)
            with gpu.creating("cuda"):
                return torch.empty_like(source).copy_(source)
        with gpu.creating(place):
            return func(*args, **kwargs)


class _Kernels(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self.gpu.run(func, args, kwargs or {})


class SimulatedCuda:
    """Enter it to patch torch. Each other thread that uses the GPU must enter `in_this_thread()`."""

    def __init__(self, without_wait=None):
        self.races, self.waits, self.counts, self.taken_pools = set(), set(), Counter(), set()
        self.free_bytes, self.sticky_error, self.capturing = math.inf, None, None
        self.default = Stream(self)
        self._without_wait, self._host_clock, self._transfers, self._streams = without_wait, {}, [], [self.default]
        self._thread = threading.local()

    def __enter__(self):
        find_spec = importlib.util.find_spec
        replacements = {
            "is_available": lambda: True,
            "is_initialized": lambda: True,
            "get_device_name": lambda: "a simulated GPU",
            "get_device_capability": lambda: (9, 0),
            "Stream": self._new_stream,
            "Event": lambda: Event(self),
            "CUDAGraph": lambda: Graph(self),
            "graph_pool_handle": object,
            "stream": self._on_stream,
            "current_stream": lambda: self.current,
            "synchronize": self.synchronize,
            "empty_cache": lambda: None,
        }
        from a2of_stream.common import cuda

        with ExitStack() as stack:
            stack.enter_context(mock.patch.multiple(torch.cuda, **replacements))
            stack.enter_context(mock.patch("torch.accelerator.current_stream", lambda: self.current))  # Adam asks it
            stack.enter_context(mock.patch("torch.Generator", _Generator))
            # As on a Jetson, so that the torch back end does not compile.
            without_triton = lambda name, *rest: None if name == "triton" else find_spec(name, *rest)  # noqa: E731
            stack.enter_context(mock.patch("importlib.util.find_spec", without_triton))
            stack.enter_context(self.in_this_thread())
            stack.callback(cuda._capture_stream.cache_clear)
            cuda._capture_stream.cache_clear()
            self._patches = stack.pop_all()
        return self

    def __exit__(self, *exception):
        with self._patches:
            self.sticky_error = None
            self.synchronize()

    @contextmanager
    def in_this_thread(self):
        with _Placement(self), _Kernels(self):
            yield

    @property
    def current(self):
        return getattr(self._thread, "stream", self.default)

    @contextmanager
    def creating(self, place):
        before, self._thread.place = getattr(self._thread, "place", "host"), place
        try:
            yield
        finally:
            self._thread.place = before

    def synchronize(self):
        for stream in self._streams:
            stream.synchronize()

    def does_wait(self):
        self.waits.add(site := call_site())
        return not (self._without_wait and site.startswith(self._without_wait))

    def host_waits_for(self, clock):
        self._refuse_in_capture()
        if self.sticky_error:
            raise RuntimeError(self.sticky_error)
        merge(self._host_clock, clock)
        done = [x for x in self._transfers if self._host_clock.get(x[0], 0) >= x[1]]
        self._transfers = [x for x in self._transfers if self._host_clock.get(x[0], 0) < x[1]]
        with plain_torch():
            for _, _, finish in done:
                finish()

    def launch(self, accesses):
        """One piece of work on the current stream, which reads or writes each of some tensors."""
        if self.sticky_error:
            raise RuntimeError(self.sticky_error)
        stream = self.current
        merge(stream.clock, self._host_clock)
        stream.clock[stream] = tick = stream.clock.get(stream, 0) + 1
        self.counts["launches"] += 1
        for held, start, end, writes in accesses:
            for (other, other_start, other_end, other_writes), other_tick in list(held.accesses.items()):
                overlap = start < other_end and other_start < end and (writes or other_writes)
                if overlap and stream.clock.get(other, 0) < other_tick:
                    self.races.add(call_site())
            held.accesses[stream, start, end, writes] = tick

    def enqueue(self, work):
        """For a library's own kernels."""
        if self.current.graph:
            self.current.graph.steps.append(work)
        else:
            self.launch([])
            with plain_torch():
                work()

    def run(self, func, args, kwargs):
        name, inputs, graph = func.overloadpacket.__name__, tensors(args, kwargs), self.current.graph
        place, kinds = getattr(self._thread, "place", "host"), {kind(x) for x in inputs if x.ndim or memory(x)}
        if func.is_view or torch.Tag.inplace_view in func.tags or ("cuda" not in kinds and inputs and place == "host"):
            return func(*args, **kwargs)
        if func is aten.copy_.default and len(kinds) > 1 and "cuda" in kinds:
            return self._transfer(*args[:2], asynchronous=any([*args[2:], *kwargs.values()]))
        if name in NO_KERNEL or ("cuda" not in kinds and place != "cuda"):
            return self._placed(func(*args, **kwargs), inputs, place)
        if len(kinds) > 1 and not name.startswith("index"):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if name in NEEDS_THE_HOST or len(kinds) > 1:
            self.current.synchronize()

        given = dict(zip((argument.name for argument in func._schema.arguments), args)) | kwargs
        written = tensors([given.get(x.name) for x in func._schema.arguments if x.alias_info and x.alias_info.is_write])
        if graph and any(not memory(x) or memory(x).graph is not graph for x in written):
            result = written[0] if func._schema.returns else None  # a capture does not run anything
        else:
            result = self._placed(func(*args, **kwargs), inputs, "cuda")
        outputs = [] if written else tensors(result)
        read = [] if name.startswith("new_") or name.endswith("_like") else inputs
        if graph and func is aten.index_copy_.default and args[1] == 0:  # which rows, only a replay tells
            graph.row_writes.append((args[0], args[2]))
            read, written = inputs[1:], []
        accesses = [*self.accesses(read, False), *self.accesses(written + outputs, True)]
        if graph:
            graph.steps.append(_recorded(func, args, kwargs, outputs))
            graph.accesses += [access for access in accesses if access[0].graph is not graph]
        else:
            self.launch(accesses)
        return result

    def _placed(self, result, inputs, place):
        for x in tensors(result):
            storage = x.untyped_storage()
            if place != "host" and not memory(x) and all(storage is not y.untyped_storage() for y in inputs):
                if place == "cuda" and storage.nbytes() > self.free_bytes:
                    raise torch.cuda.OutOfMemoryError("CUDA out of memory")
                storage.simulated = Memory(place, self.current.graph)
                self.counts["allocations"] += 1
        return result

    def _transfer(self, target, source, asynchronous):
        on_host = source if kind(target) == "cuda" else target
        self._refuse_in_capture()
        self.launch([*self.accesses([source], False), *self.accesses([target], True)])
        if not (asynchronous and kind(on_host) == "pinned"):
            self.current.synchronize()
            return target.copy_(source)
        data, site = source.clone(), call_site()
        if on_host is source:
            finish = lambda: torch.equal(source, data) or self.races.add(site)  # noqa: E731
            target.copy_(source)
        else:
            finish = lambda: target.copy_(data)  # noqa: E731
            target.view(torch.uint8).fill_(POISON)
        self._transfers.append((self.current, self.current.clock[self.current], finish))
        return target

    def accesses(self, touched, writes):
        for x in touched:
            if kind(x) == "cuda" and x.numel():
                start = x.storage_offset() * x.element_size()
                extent = sum((size - 1) * step for size, step in zip(x.shape, x.stride())) + 1
                yield memory(x), start, start + extent * x.element_size(), writes

    def _refuse_in_capture(self):
        if self.current.graph:
            self.current.graph.broken = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    def _new_stream(self, priority=0):
        self._streams.append(Stream(self, priority))
        return self._streams[-1]

    @contextmanager
    def _on_stream(self, stream):
        before, self._thread.stream = self.current, stream
        try:
            yield
        finally:
            self._thread.stream = before


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.claimed = torch.device(device)
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return self.claimed


def _recorded(func, args, kwargs, outputs):
    """With the shapes and strides that the tensors have now, which torch may change in place."""
    args, kwargs, outputs = torch.utils._pytree.tree_map_only(torch.Tensor, aten.alias, (args, kwargs, outputs))

    def step():
        result = func(*args, **kwargs)
        for output, value in zip(outputs, tensors(result)):
            output.copy_(value)

    return step
