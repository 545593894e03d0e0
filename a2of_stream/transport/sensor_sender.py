"""The publisher's part that sends `events` and `imu`."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from a2of_stream.common.worker import Worker
from a2of_stream.packets import EventSlice, ImuSamples
from a2of_stream.transport.protocol import EVENTS, IMU, VERSION, Header
from a2of_stream.transport.sensor_payloads import pack_events

MAX_WAITING_SLICES = 4


class SensorSender:
    """Live, events are moved and packed on a thread of their own, and dropped when it is behind.

    A lossless stream waits for them, so that they always come ahead of their frames.
    """

    def __init__(self, send: Callable[[bytes, Header, Any], None], stream: str, lossless: bool) -> None:
        self.events_dropped = 0  # slices
        self._send, self._stream, self._lossless = send, stream, lossless
        self._sent: Counter[bytes] = Counter()
        self._worker = Worker(self._send_slice, "events-sender")

    def send_events(self, events: EventSlice, unix_offset_us: int) -> None:
        job = events, unix_offset_us, self.events_dropped
        if self._lossless:
            self._send_slice(job)
        elif self._worker.waiting < MAX_WAITING_SLICES:
            self._worker.put(job)
        else:
            self.events_dropped += 1

    def send_imu(self, samples: ImuSamples, unix_offset_us: int) -> None:
        header = self._header(IMU, int(samples["t_us"][0]), unix_offset_us)
        self._send(IMU, header, samples.view(np.uint8))

    def finish(self) -> None:
        self._worker.finish()

    def abandon(self) -> None:
        self._worker.abandon()

    def _send_slice(self, job: tuple[EventSlice, int, int]) -> None:
        events, unix_offset_us, dropped_before = job
        for t_us, until_us, packed in pack_events(events.load(), events.until_us):
            header = self._header(EVENTS, t_us, unix_offset_us)
            header["seq"] += dropped_before  # so that a subscriber sees the gap
            header |= {"until_us": until_us, "height": events.size[0], "width": events.size[1]}
            self._send(EVENTS, header | {"degraded": events.degraded}, packed.view(np.uint8))

    def _header(self, topic: bytes, t_us: int, unix_offset_us: int) -> Header:
        seq = self._sent[topic]
        self._sent[topic] += 1
        return {"version": VERSION, "stream": self._stream, "seq": seq, "t_us": t_us, "unix_us": t_us + unix_offset_us}
