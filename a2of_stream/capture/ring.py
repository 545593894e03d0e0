"""A ring of entries in shared memory, with one writer that never waits and one reader.

The memory is an anonymous file: it has no name to leave behind, and takes nothing from /dev/shm.
"""

import ctypes
import mmap
import os
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_HEADER_BYTES = 64
_CLAIMED, _PUBLISHED, _NEWEST, _HEARTBEAT = range(4)  # positions count every byte ever written
_PREFIX = struct.Struct("<5q")
_MFD_CLOEXEC = 1
_FENCE = threading.Lock()


class Entry(NamedTuple):
    stamp_ns: int
    lost_before: int  # items in the entries that were overwritten unread, just before this one
    overtaken: bool
    label: bytes
    payload: Bytes


def new_memory() -> int:
    """Through libc, since Pythons that are built for an old glibc, as conda's are, lack `os.memfd_create`."""
    memory: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"a2of-stream", _MFD_CLOEXEC)
    if memory < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memory


def _fence() -> None:
    """Arm reorders memory accesses, but never across a release that is followed by an acquire."""
    for _ in range(2):
        with _FENCE:
            pass


class _Ring:
    def __init__(self, memory: int) -> None:
        # Touching every page now keeps page faults out of the stream, and memory use flat.
        mapped = mmap.mmap(memory, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        self._header = np.frombuffer(mapped, np.int64, 4)
        self._bytes = np.frombuffer(mapped, np.uint8, offset=_HEADER_BYTES)
        self._position = self._items = 0

    def _spans(self, position: int, size: int) -> tuple[Bytes, Bytes]:
        first = self._bytes[position % len(self._bytes) :][:size]
        return first, self._bytes[: size - len(first)]


class RingWriter(_Ring):
    def __init__(self, memory: int, capacity_bytes: int) -> None:
        os.ftruncate(memory, _HEADER_BYTES + capacity_bytes)
        super().__init__(memory)
        self.max_payload_bytes = capacity_bytes // 4

    def write(self, stamp_ns: int, items: int, label: bytes, payload: Bytes) -> None:
        head = _PREFIX.pack(stamp_ns, self._items, items, len(label), len(payload)) + label
        start = self._position
        self._header[_CLAIMED] = start + len(head) + len(payload)
        _fence()
        for part in (np.frombuffer(head, np.uint8), payload):
            first, second = self._spans(self._position, len(part))
            first[:], second[:] = part[: len(first)], part[len(first) :]
            self._position += len(part)
        self._items += items
        _fence()
        self._header[_NEWEST], self._header[_PUBLISHED] = start, self._position

    def heartbeat(self, host_us: int) -> None:
        self._header[_HEARTBEAT] = host_us


class RingReader(_Ring):
    _overtaken = False

    @property
    def heartbeat_us(self) -> int:
        return int(self._header[_HEARTBEAT])

    def read(self, until_ns: int) -> Iterator[Entry]:
        """The entries stamped up to `until_ns`. A reader that was overtaken goes on with the newest."""
        while self._position < self._header[_PUBLISHED]:
            _fence()
            prefix = self._copy(0, _PREFIX.size)
            if prefix is not None:
                stamp_ns, items_before, items, label_size, payload_size = _PREFIX.unpack(prefix.data)
                if stamp_ns > until_ns:
                    return
                label = self._copy(_PREFIX.size, label_size)
                payload = self._copy(_PREFIX.size + label_size, payload_size)
                if label is not None and payload is not None:
                    entry = Entry(stamp_ns, items_before - self._items, self._overtaken, label.tobytes(), payload)
                    self._position += _PREFIX.size + label_size + payload_size
                    self._items, self._overtaken = items_before + items, False
                    yield entry
                    continue
            self._position, self._overtaken = int(self._header[_NEWEST]), True

    def _copy(self, skip: int, size: int) -> Bytes | None:
        copy = np.concatenate(self._spans(self._position + skip, size))
        _fence()
        return copy if self._header[_CLAIMED] - self._position <= len(self._bytes) else None
