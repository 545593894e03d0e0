"""Writes packets to an MCAP file on a thread of its own, so that the loop that brings them never waits for the disk."""

import ctypes
import json
import logging
import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from typing_extensions import Self

from a2of_stream import __version__
from a2of_stream.common.outputs import OutputKind, check_output
from a2of_stream.common.redaction import redact
from a2of_stream.errors import InputError, ProductError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, ImuBatch, Packet, Trigger, no_events
from a2of_stream.recordings.mcap.messages import FORMAT_VERSION, PROFILE, TOPICS, Recorded, encode

MAX_BACKLOG_BYTES = 1 << 29  # a second of 30 million events
EVENTS_SHARE = 0.8  # of the backlog; the rest is kept for frames, which go last
PACKET_BYTES = 512  # what any packet weighs, so that the smallest are bounded too
FLUSH_S = 0.25
FRAMES_LOST = "frames lost in recording"
IMU_SAMPLES = "IMU samples"
# With its length, as the header has it: the name alone also stands in the bags that `replay` writes.
_SIGNATURE = len(PROFILE).to_bytes(4, "little") + PROFILE.encode()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

log = logging.getLogger(__name__)


class Recorder:
    """A context manager. What the disk is too slow for is counted in `lost`, and marked in the file.

    If writing fails, the file stays readable up to there, `failure` says why, and leaving the context raises it.
    """

    def __init__(
        self,
        path: Path,
        sensor_size: tuple[int, int],
        settings: dict[str, Any],
        overwrite: bool = False,
        camera_info: CameraInfo | None = None,
    ) -> None:
        self.path = path
        self.written: Counter[str] = Counter()
        self.lost: Counter[str] = Counter()
        self.failure: ProductError | None = None
        self._metadata = {
            "version": str(FORMAT_VERSION),
            "software": f"a2of-stream {__version__}",
            "sensor_height": str(sensor_size[0]),
            "sensor_width": str(sensor_size[1]),
            "settings": json.dumps(_redacted(settings)),
            "camera_info": json.dumps(camera_info and camera_info.as_dict()),
        }
        self._queue: queue.SimpleQueue[tuple[Recorded, int] | None] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0  # each has one writer, so neither needs a lock
        self._owed: dict[str, Break | EventLoss] = {}  # marks of loss that the file has yet to get
        self._unix_minus_monotonic_ns = time.time_ns() - time.monotonic_ns()
        _reuse_large_buffers()
        self._thread = threading.Thread(target=self._run, args=[_create(path, overwrite)], name="recorder", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        for mark in self._owed.values():
            self._put(mark)
        self._queue.put(None)
        self._thread.join()
        if self.failure and kind in (None, KeyboardInterrupt, GeneratorExit):
            raise self.failure

    def write_all(self, packets: Iterable[Packet]) -> None:
        for packet in packets:
            assert isinstance(packet, Recorded), "frames must be timed before they are recorded"
            self.write(packet)

    def write(self, packet: Recorded) -> None:
        """Never waits. The packet's arrays are kept, not copied."""
        what, count = _tally(packet)
        room = MAX_BACKLOG_BYTES * (EVENTS_SHARE if what == "events" and count else 1)
        backlog = self._bytes_in - self._bytes_out
        if self.failure is None and (backlog == 0 or backlog + _weight(packet) <= room):
            if mark := self._owed.pop(what, None):
                self._put(mark)
            self._put(packet)
            return
        if not self.lost and self.failure is None:
            log.warning("warning: writing to %s is too slow, so the recording will have gaps", self.path)
        self.lost[what] += count
        if what == "frames":
            self._owed[what] = packet if isinstance(packet, Break) else Break(FRAMES_LOST)
        elif what == "events":
            self._owed[what] = EventLoss()
            if isinstance(packet, EventBatch) and count:
                self.write(EventBatch(no_events(), packet.until_us))  # how far time has got lets replay go on

    def _put(self, packet: Recorded) -> None:
        self._bytes_in += _weight(packet)
        self._queue.put((packet, time.monotonic_ns() + self._unix_minus_monotonic_ns))

    def _run(self, file: BinaryIO) -> None:
        try:
            with file:
                self._write_file(file)
        except Exception as error:
            reason = error.strerror if isinstance(error, OSError) else repr(error)
            self.failure = ProductError(f"recording to {self.path} has stopped: {reason}; what was written opens")
            log.warning("warning: %s", self.failure)
            while self._queue.get() is not None:  # frees the backlog
                pass

    def _write_file(self, file: BinaryIO) -> None:
        from mcap.writer import CompressionType, Writer  # late: a GPU host need not have it

        writer = Writer(file, compression=CompressionType.LZ4)
        writer.start(PROFILE)
        writer.add_metadata(PROFILE, self._metadata)
        channels = {kind: writer.register_channel(topic, "msgpack", 0) for kind, topic in TOPICS.items()}
        flush_at_s = 0.0
        while True:
            if time.monotonic() >= flush_at_s:
                writer.flush()
                flush_at_s = time.monotonic() + FLUSH_S
            try:
                item = self._queue.get(timeout=FLUSH_S)
            except queue.Empty:
                continue
            if item is None:
                self._queue.put(None)  # for `_run`, should finishing fail
                break
            packet, unix_ns = item
            writer.add_message(channels[type(packet)], unix_ns, encode(packet), unix_ns)
            self._bytes_out += _weight(packet)
            what, count = _tally(packet)
            self.written[what] += count
        writer.finish()
        file.flush()
        os.fsync(file.fileno())


def check_new(path: Path, overwrite: bool = False, inputs: Sequence[Path] = ()) -> None:
    """Lets a command refuse before it opens any camera."""
    if not path.expanduser().parent.is_dir():  # such as a disk that is not mounted
        raise InputError(f"cannot record to {path}: its folder does not exist")
    cure = "choose another name, or put {time} into it for a new file at each start"
    check_output(path, OutputKind("an a2of-stream recording", [".mcap"], _SIGNATURE), overwrite, inputs, cure)


def dated(path: Path) -> Path:
    return path.with_name(path.name.replace("{time}", time.strftime("%Y%m%d-%H%M%S"))) if path.name else path


def _create(path: Path, overwrite: bool) -> BinaryIO:
    check_new(path, overwrite)
    try:
        if overwrite:
            path.unlink(missing_ok=True)  # whoever is reading the old file keeps it
        return path.open("xb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _reuse_large_buffers() -> None:
    """By default glibc returns each freed chunk to the kernel, and faulting it in again takes a third of our time."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _tally(packet: Recorded) -> tuple[str, int]:
    if isinstance(packet, Frame | Break):
        return "frames", int(isinstance(packet, Frame))
    if isinstance(packet, Trigger):
        return "triggers", 1
    if isinstance(packet, ImuBatch):
        return IMU_SAMPLES, len(packet.samples)
    return "events", len(packet.events) if isinstance(packet, EventBatch) else 0


def _weight(packet: Recorded) -> int:
    if isinstance(packet, Frame):
        return PACKET_BYTES + packet.image.nbytes
    if isinstance(packet, ImuBatch):
        return PACKET_BYTES + packet.samples.nbytes
    return PACKET_BYTES + (packet.events.nbytes if isinstance(packet, EventBatch) else 0)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
