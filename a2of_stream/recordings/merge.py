"""Frames, events, triggers and IMU samples as one stream, in the order in which a camera would hand them over."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from a2of_stream.common.backlog import Backlog
from a2of_stream.packets import IMU_DTYPE, REORDER_US, Break, EventBatch, EventLoss, Frame, ImuBatch, Trigger
from a2of_stream.recordings.contents import SensorPacket

MAX_HELD_TRIGGERS = 1 << 16
IMU_TAIL_US = 1_000_000  # after the last frame and event; a corrupt time may lie anywhere beyond


def merge_by_time(
    frames: Iterator[Frame | Break], packets: Iterator[SensorPacket]
) -> Iterator[Frame | Break | SensorPacket]:
    """A batch is split where a frame is due: just past the time by which its last event must have come."""
    frame = next(frames, None)
    triggers: deque[Trigger] = deque()  # they are read ahead of their events
    imu = Backlog(IMU_DTYPE)  # and so are these
    reached_us = -np.inf

    def held_until(t_us: float) -> Iterator[Trigger | ImuBatch]:
        nonlocal reached_us
        reached_us = max(reached_us, t_us)
        while triggers and (triggers[0].t_us <= t_us or len(triggers) > MAX_HELD_TRIGGERS):
            yield triggers.popleft()
        if len(samples := imu.take(t_us)):
            yield ImuBatch(samples)

    for packet in packets:
        if isinstance(packet, Trigger):
            triggers.append(packet)
            yield from held_until(-np.inf)
        elif isinstance(packet, ImuBatch):
            imu.put(packet.samples)
        elif isinstance(packet, EventLoss):
            yield packet
        else:
            events = packet.events
            taken = 0
            latest_us = None
            while frame and (isinstance(frame, Break) or frame.t_us + REORDER_US < packet.until_us):
                if isinstance(frame, Frame):
                    if latest_us is None:
                        latest_us = np.maximum.accumulate(events["t_us"])
                    until_us = frame.t_us + REORDER_US + 1
                    end = int(np.searchsorted(latest_us, until_us, "right"))
                    yield from held_until(until_us)
                    yield EventBatch(events[taken:end], until_us)
                    taken = end
                yield frame
                frame = next(frames, None)
            yield from held_until(packet.until_us)
            yield EventBatch(events[taken:], packet.until_us) if taken else packet
    while frame:
        yield from held_until(frame.t_us + REORDER_US if isinstance(frame, Frame) else -np.inf)
        yield frame
        frame = next(frames, None)
    yield from held_until(reached_us + IMU_TAIL_US)
    yield from triggers
