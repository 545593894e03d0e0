"""What it costs to take a sensor's events from its library, and to put two cameras on one clock."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from a2of_stream.cameras.devices import HotPixelMask
from a2of_stream.cameras.playback import later
from a2of_stream.cameras.simulated.camera import period_of_events
from a2of_stream.cameras.simulated.rig import SimulatedCameraSettings, exposure_middle_us
from a2of_stream.cameras.simulated.scene import PERIOD_US
from a2of_stream.packets import (
    EVENT_DTYPE,
    EventBatch,
    Frame,
    Packet,
    UntimedFrame,
    event_words,
    make_events,
)
from a2of_stream.timesync.frame_timer import FrameTimer
from a2of_stream.timesync.offset import find_offset
from a2of_stream.timesync.settings import SyncSettings

FPS, DELAY_US, LOST_EVERY = 30, 50_000, 20
CASES = ((260, 346, 1_000_000), (720, 1280, 30_000_000))  # height, width and events a second
_VENDOR_DTYPE = np.dtype({"names": ["x", "y", "p", "t"], "formats": ["u2", "u2", "i2", "i8"], "offsets": [0, 2, 4, 8]})


def measure(seconds: int = 6, cases: tuple[tuple[int, int, int], ...] = CASES) -> list[dict[str, Any]]:
    """In CPU time. The simulated scene's events are repeated to reach the rate, and one frame in twenty is lost."""
    return [_Case(*case).row(seconds) for case in cases]


class _Case:
    def __init__(self, height: int, width: int, events_per_s: int) -> None:
        self._size, self._period = (height, width), period_of_events((height, width))
        self._images = SimulatedCameraSettings(width=width, height=height, fps=FPS).images()
        count = sum(len(batch.events) for batch in self._period)
        self._repeats = max(round(events_per_s / count), 1)
        self._events_per_s = self._repeats * count

    def row(self, seconds: int) -> dict[str, Any]:
        timer, own_s, all_s, loop_s = FrameTimer(SyncSettings()), 0.0, time.process_time(), time.thread_time()
        began_s = time.monotonic()
        for packet in self._packets(seconds):
            if isinstance(packet, Frame):  # at the cameras' pace, which the worker must keep up with
                time.sleep(max(began_s + packet.t_us / 1e6 - time.monotonic(), 0))
            packet = UntimedFrame(packet.image, packet.t_us) if isinstance(packet, Frame) else packet
            started_s = time.thread_time()
            timer.push(packet)
            own_s += time.thread_time() - started_s
        timer.close()
        worker_s = (time.process_time() - all_s) - (time.thread_time() - loop_s)
        started_s = time.process_time()
        offset = find_offset(self._packets(3600))
        search_s = time.process_time() - started_s
        return {
            "size": f"{self._size[1]}×{self._size[0]}",
            "million events/s": round(self._events_per_s / 1e6, 1),
            "cores to convert": round(self._conversion_s([]), 3),
            "with hot pixels": round(self._conversion_s([(0, 0)]), 3),
            "cores to time frames": round(own_s / seconds, 3),
            "in the worker": round(worker_s / seconds, 3),
            "delay error ms": round(timer.report()["delay_ms"] - DELAY_US / 1000, 2),
            "seconds to search an hour": round(search_s, 2),
            "offset error ms": offset and round((offset.offset_us + DELAY_US) / 1000, 2),
        }

    def _batches(self) -> Iterator[EventBatch]:
        for batch in self._period:
            words = event_words(batch.events).repeat(self._repeats, 0)
            yield EventBatch(words.reshape(-1).view(EVENT_DTYPE), batch.until_us)

    def _packets(self, seconds: int) -> Iterator[Packet]:
        """Frames are stamped with their arrival."""
        indices = (index for index in itertools.count() if index % LOST_EVERY != LOST_EVERY - 1)
        frames = (Frame(self._images[index % FPS], exposure_middle_us(index, FPS) + DELAY_US) for index in indices)
        frame = next(frames)
        for lap_us in range(0, seconds * PERIOD_US, PERIOD_US):
            for batch in self._batches():
                if frame.t_us < (until_us := lap_us + batch.until_us):
                    yield frame
                    frame = next(frames)
                moved = later(batch, lap_us)
                assert isinstance(moved, EventBatch)
                yield EventBatch(moved.events, until_us, until_us)

    def _conversion_s(self, hot_pixels: list[tuple[int, int]]) -> float:
        """Of one second of events, from Prophesee's records to ours."""
        mask, total_s = HotPixelMask(hot_pixels, self._size), 0.0
        for batch in self._batches():
            raw = np.empty(len(batch.events), _VENDOR_DTYPE)
            raw["t"], raw["x"], raw["y"], raw["p"] = (batch.events[name] for name in ("t_us", "x", "y", "on"))
            started_s = time.thread_time()
            mask(make_events(raw["t"], raw["x"], raw["y"], raw["p"]))
            total_s += time.thread_time() - started_s
        return total_s
