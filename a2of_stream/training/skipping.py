"""True frames from any recording: keep every (skip + 1)th as an input, and hold back those between."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from a2of_stream.packets import Break, EventBatch, Events, Frame, Packet, join_events, select_events


class SkippedPair(NamedTuple):
    frame0: Frame
    frame1: Frame
    truths: list[Frame]
    events: Events  # those in (t0, t1]


def skipped_pairs(packets: Iterable[Packet], skip: int) -> Iterator[SkippedPair]:
    """Each frame must follow the events up to its time.

    No pair spans a break, and frames at the end that make no whole pair are left out.
    """
    frames: list[Frame] = []
    parts: list[Events] = []
    for packet in packets:
        if isinstance(packet, Break):
            frames = []
        elif isinstance(packet, EventBatch):
            parts = [*parts, packet.events] if frames else [packet.events]
        elif isinstance(packet, Frame):
            frames.append(packet)
            if len(frames) == skip + 2:
                events = join_events(parts)
                inside = (events["t_us"] > frames[0].t_us) & (events["t_us"] <= packet.t_us)
                yield SkippedPair(frames[0], packet, frames[1:-1], select_events(events, inside))
                frames = frames[-1:]
                parts = [select_events(events, events["t_us"] > frames[0].t_us)]
