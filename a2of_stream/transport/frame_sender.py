"""The publisher's part that sends one series of frames, as pixels and as JPEGs."""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from a2of_stream.common.worker import Worker
from a2of_stream.packets import Frame
from a2of_stream.transport import protocol
from a2of_stream.transport.protocol import CONFIDENCE, FLOW, Header, Series

JPEG_THREADS = min(max((os.cpu_count() or 1) // 2, 1), 8)  # the other cores are the pipeline's


class FrameSender:
    """Each series has its own encoders, so that a predicted frame never waits behind a pair's burst."""

    def __init__(
        self, series: Series, send: Callable[[bytes, Header, Any], None], stream: str, jpeg_quality: int, lossless: bool
    ) -> None:
        self.series = series
        self.next_seq = 0
        self.jpeg_dropped = 0
        self._send, self._stream, self._jpeg_quality, self._lossless = send, stream, jpeg_quality, lossless
        self._encoders = ThreadPoolExecutor(JPEG_THREADS, "a2of-jpeg")
        # It sends them in order. Only a lossless stream waits for room.
        self._jpegs = Worker(self._send_jpeg, "jpeg-sender", capacity=2 * JPEG_THREADS if lossless else 0)

    def send(self, frame: Frame, topics: frozenset[bytes], max_waiting_jpegs: int) -> None:
        """Flow and confidence go ahead of their frame, so that a subscriber need not wait for them."""
        header = self._header(frame)
        self.next_seq += 1
        if FLOW in topics and frame.flow is not None and not frame.predicted:
            layout = {"encoding": "float16", "shape": frame.flow.shape, "channels": protocol.FLOW_CHANNELS}
            self._send(FLOW, header | layout, np.ascontiguousarray(frame.flow, "<f2"))
        if CONFIDENCE in topics and frame.confidence is not None:
            self._send(CONFIDENCE, header | {"encoding": "mono8"}, np.ascontiguousarray(frame.confidence))
        if self.series.raw in topics:
            encoding = "mono8" if frame.image.ndim == 2 else "rgb8"
            self._send(self.series.raw, header | {"encoding": encoding}, np.ascontiguousarray(frame.image))
        if self.series.jpeg in topics:
            if self._lossless or self._jpegs.waiting < max_waiting_jpegs:
                self._jpegs.put((header, self._encoders.submit(protocol.encode_jpeg, frame.image, self._jpeg_quality)))
            else:
                self.jpeg_dropped += 1

    def finish(self) -> None:
        self._jpegs.finish()
        self._encoders.shutdown()

    def abandon(self) -> None:
        self._jpegs.abandon()
        self._encoders.shutdown(cancel_futures=True)

    def _header(self, frame: Frame) -> Header:
        header = {
            "version": protocol.VERSION,
            "stream": self._stream,
            "seq": self.next_seq,
            "t_us": frame.t_us,
            "unix_us": time.time_ns() // 1000 if frame.unix_us is None else frame.unix_us,
            "interpolated": frame.interpolated,
            "method": frame.method,
            "width": frame.image.shape[1],
            "height": frame.image.shape[0],
            "degraded": frame.degraded,
            "exposure_us": frame.exposure_us,
        }
        if frame.predicted:
            header["predicted_from_us"] = frame.predicted_from_us
        return header

    def _send_jpeg(self, job: "tuple[Header, Future[np.ndarray]]") -> None:
        header, encoded = job
        self._send(self.series.jpeg, header | {"encoding": "jpeg"}, encoded.result())
