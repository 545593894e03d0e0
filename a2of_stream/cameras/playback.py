"""Packets that are already made, given out at their own pace."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from a2of_stream.cameras.source import BATCH_US, Source
from a2of_stream.packets import EventBatch, Frame, ImuBatch, Packet, Trigger, host_now_us, shift_events

_READ_US = 20_000  # a playback that has fallen behind hands over what it has after this long


class Playback(Source):
    """Gives each packet when as much time has passed since `start` as since the first packet."""

    def __init__(self, packets: Iterator[Packet]) -> None:
        self._packets = packets
        self._next = next(packets, None)
        self._host_lead_us: int | None = None

    def read(self) -> list[Packet]:
        if self._next is None:
            raise EOFError
        due: list[Packet] = []
        now_us = host_now_us()
        while self._next is not None and host_now_us() < now_us + _READ_US:
            t_us = time_of(self._next)
            if t_us is not None and self._host_lead_us is None:
                self._host_lead_us = now_us - t_us
            if t_us is not None and t_us + (self._host_lead_us or 0) > now_us:
                break
            due.append(self._next)
            self._next = next(self._packets, None)
        return due


def time_of(packet: Packet) -> int | None:
    if isinstance(packet, EventBatch):
        return packet.until_us
    if isinstance(packet, ImuBatch):
        return int(packet.samples["t_us"][-1])
    return packet.t_us if isinstance(packet, Frame | Trigger) else None


def in_short_batches(packets: Iterable[Packet]) -> Iterator[Packet]:
    """As a driver gives them. A file's batches last up to a frame interval, and follow their triggers and IMU."""
    held: list[Packet] = []
    start_us = None
    for packet in packets:
        if isinstance(packet, Trigger | ImuBatch):
            held.append(packet)
            continue
        if isinstance(packet, EventBatch):
            pieces = split_batch(packet, packet.until_us if start_us is None else start_us)
            yield from heapq.merge(held, pieces, key=lambda timed: time_of(timed) or 0)
            start_us = packet.until_us
        else:
            yield from (*held, packet)
        held = []
    yield from held


def split_batch(batch: EventBatch, start_us: int) -> Iterator[EventBatch]:
    latest_us, taken = np.maximum.accumulate(batch.events["t_us"]), 0
    for until_us in range(start_us + BATCH_US, batch.until_us, BATCH_US):
        end = int(latest_us.searchsorted(until_us, "right"))
        yield EventBatch(batch.events[taken:end], until_us)
        taken = end
    yield EventBatch(batch.events[taken:], batch.until_us)


def later(packet: Packet, offset_us: int) -> Packet:
    if isinstance(packet, EventBatch):
        return EventBatch(shift_events(packet.events, offset_us), packet.until_us + offset_us)
    if isinstance(packet, ImuBatch):
        return packet.later(offset_us)
    return replace(packet, t_us=packet.t_us + offset_us) if isinstance(packet, Frame | Trigger) else packet
