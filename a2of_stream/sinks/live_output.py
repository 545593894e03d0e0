"""Video from a running pipeline, to a file or a server. What the encoder is too slow for is dropped and counted."""

import logging
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from a2of_stream.common.backoff import Backoff
from a2of_stream.common.interrupts import uninterrupted
from a2of_stream.common.outputs import Unfinished, check_output
from a2of_stream.common.redaction import redact
from a2of_stream.common.worker import Worker
from a2of_stream.errors import InputError, ProductError
from a2of_stream.packets import Frame, Sink
from a2of_stream.sinks.files import VIDEO
from a2of_stream.sinks.push import URL_FORMATS, Push
from a2of_stream.sinks.video import FILE_FORMATS, TICKS_PER_S, VideoEncoder
from a2of_stream.transport.endpoints import is_loopback

log = logging.getLogger(__name__)

LIVE_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm")
_QUEUED_FRAMES = 96
_SPARE_FOR_CAPTURED = 32
_FIRST_RETRY_S, _LAST_RETRY_S = 0.5, 5.0
_CLOSING_S = 2.0
# Fragments while it is written, so that it plays after a crash, and an ordinary file once it is closed.
_CRASH_SAFE_MP4 = {"movflags": "hybrid_fragmented+frag_keyframe", "video_track_timescale": str(TICKS_PER_S)}


def open_live_output(
    target: str, overwrite: bool = False, insecure: bool = False, slowdown: float = 1.0, inputs: Sequence[Path] = ()
) -> "LiveSink":
    """`target` is a video file, or an rtsp://, rtmp:// or udp:// URL. `slowdown` applies to a file."""
    target = target.strip()
    if "://" in target:
        return _ServerSink(_check_url(target, insecure))
    if Path(target).suffix.lower() not in LIVE_SUFFIXES:
        raise InputError(f"the live output '{target}' must be a URL, or a file ending in {', '.join(LIVE_SUFFIXES)}")
    cure = "set output.overwrite: true to replace it"
    return _FileSink(check_output(Path(target), VIDEO, overwrite, inputs, cure), overwrite, slowdown)


def _check_url(url: str, insecure: bool) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in URL_FORMATS and (parts.port or parts.scheme != "udp") and url.isprintable()
    except ValueError:
        valid = False
    if not (valid and parts.hostname):
        raise InputError(
            f"cannot push to {redact(url)}: write rtsp://HOST:PORT/PATH, rtmp://HOST/APP/KEY or udp://HOST:PORT, "
            "with any '/', '#' or '?' in a password percent-encoded"
        )
    if not (is_loopback(parts.hostname) or insecure):
        raise InputError(f"{redact(url)} is another machine, and the video is not encrypted: set `insecure: true`")
    return parts.scheme + url[len(parts.scheme) :]


class LiveSink(Sink, ABC):
    """`write` neither blocks nor fails. What was written is kept, however the pipeline ends."""

    def __init__(self) -> None:
        self._shed = 0  # by the pipeline's thread
        self._failed = 0  # by the worker
        self._worker = Worker(self._deliver, "live-output")

    @property
    def dropped(self) -> int:
        return self._shed + self._failed

    def losses(self) -> Counter[str]:
        return Counter({"frames dropped from the video": self.dropped})

    def write(self, frame: Frame) -> None:
        if self._worker.waiting < _QUEUED_FRAMES + (0 if frame.interpolated else _SPARE_FOR_CAPTURED):
            self._worker.put(frame)
        else:
            self._shed += 1

    def __exit__(self, *exception: object) -> None:
        with uninterrupted():  # a second Ctrl-C must not cost the recording
            self._finish()

    @abstractmethod
    def _deliver(self, frame: Frame) -> None: ...

    @abstractmethod
    def _finish(self) -> None: ...


class _FileSink(LiveSink):
    def __init__(self, path: Path, overwrite: bool, slowdown: float) -> None:
        self._path, self._overwrite = path, overwrite
        self._unfinished = Unfinished(path, worth_keeping=True)
        self._partial = self._unfinished.path
        video_format = FILE_FORMATS[path.suffix.lower()]
        options = _CRASH_SAFE_MP4 if video_format.container in ("mp4", "mov") else {}
        video_format = video_format._replace(container_options=options | {"flush_packets": "1"})
        self._encoder = VideoEncoder(str(self._partial), video_format, slowdown)
        self._failure: str | None = None
        super().__init__()

    def _deliver(self, frame: Frame) -> None:
        if not self._failure:
            try:
                self._encoder.write(frame)
            except Exception as error:
                self._note_failure(error)
                log.error("%s; the stream goes on without it", self._failure)
        self._failed += bool(self._failure)

    def _finish(self) -> None:
        self._worker.finish()
        try:
            if not self._failure:
                self._encoder.finish()
        except Exception as error:
            self._note_failure(error)
        self._encoder.abandon()
        self._unfinished.release()
        if os.path.lexists(self._path) and not self._overwrite:
            self._failure = f"something else has written {self._path} meanwhile"
        if self._failure:
            raise ProductError(f"{self._failure}; what was recorded is in {self._partial}")
        if self._partial.stat().st_size:
            self._partial.replace(self._path)
        else:
            self._partial.unlink()

    def _note_failure(self, error: Exception) -> None:
        self._failure = f"cannot write {self._path}: {getattr(error, 'strerror', None) or error}"


class _ServerSink(LiveSink):
    def __init__(self, url: str) -> None:
        self._url = url
        self._push: Push | None = Push(url)  # its imports run while the pipeline starts
        self._backoff = Backoff(_FIRST_RETRY_S, _LAST_RETRY_S, free_retries=0)
        self._sent = 0
        self._closing = False
        super().__init__()

    def _deliver(self, frame: Frame) -> None:
        if self._push is None and (self._closing or not self._backoff.due):
            self._failed += 1
            return
        try:
            self._push = self._push or Push(self._url)
            self._push.write(frame)
        except OSError as error:
            self._disconnect(error)
        else:
            self._sent += 1
            if self._sent == VideoEncoder.MAX_HELD_FRAMES + 1 and self._backoff.failures:
                log.info("pushing to %s again", redact(self._url))
                self._backoff.reset()

    def _disconnect(self, error: OSError) -> None:
        if not (self._backoff.failures or self._closing):
            log.warning("cannot push to %s: %s; trying again", redact(self._url), redact(error.strerror or str(error)))
        if push := self._push:
            self._push = None
            push.close()
        self._failed += 1 + min(self._sent, VideoEncoder.MAX_HELD_FRAMES)
        self._sent = 0
        self._backoff.failed()

    def _finish(self) -> None:
        self._closing = True
        if not self._worker.wait(_CLOSING_S) and (push := self._push):
            push.interrupt()
        self._worker.finish()
        if self._push:
            self._push.close(_CLOSING_S)
