"""Whether a busy 720p sensor and a 720p colour camera are captured and recorded whole, and at what cost."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from a2of_stream.cameras.playback import Playback, later
from a2of_stream.cameras.source import Source, SourceSettings
from a2of_stream.config import Config
from a2of_stream.packets import EventBatch, Frame, FrameFormat, Packet, make_events
from a2of_stream.pipeline.live_input import LiveInput
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.mcap.recorder import Recorder

FRAME_FORMAT = FrameFormat(720, 1280, 3)
BATCH_US = 1000
BATCHES_PER_FRAME = 33
RATES = (30_000_000, 20_000_000, 10_000_000, 5_000_000)


class StormSettings(SourceSettings):
    """Random events and noisy frames, which is the worst case for compression."""

    events_per_s: int
    frames: int

    @property
    def batch_events(self) -> int:
        return self.events_per_s * BATCH_US // 1_000_000

    def open(self) -> Source:
        playback = Playback(self._packets())
        playback.name, playback.frame_format, playback.sensor_size = "storm", FRAME_FORMAT, FRAME_FORMAT[:2]
        return playback

    def _packets(self) -> Iterator[Packet]:
        random, count = np.random.default_rng(0), self.batch_events
        t_us = np.sort(random.integers(1, BATCH_US + 1, count))
        batches = itertools.cycle(
            [
                EventBatch(make_events(t_us, *(random.integers(0, top, count) for top in (1280, 720, 2))), BATCH_US)
                for _ in range(8)
            ]
        )
        image = random.integers(0, 256, FRAME_FORMAT, np.uint8)
        for index in range(self.frames * BATCHES_PER_FRAME):
            yield later(next(batches), index * BATCH_US)
            if index % BATCHES_PER_FRAME == 0:
                yield Frame(image, index * BATCH_US)


def measure(seconds: float = 10.0, rates: tuple[int, ...] = RATES) -> list[dict[str, Any]]:
    """A row for each rate, down to the first that is recorded whole and in real time."""
    rows = []
    for rate in rates:
        rows.append(
            _record(StormSettings(events_per_s=rate, frames=round(seconds * 1e6 / BATCH_US / BATCHES_PER_FRAME)))
        )
        if rows[-1]["limit"] is None:
            break
    return rows


def _record(storm: StormSettings) -> dict[str, Any]:
    sent, seconds = (
        storm.frames * BATCHES_PER_FRAME * storm.batch_events,
        storm.frames * BATCHES_PER_FRAME * BATCH_US / 1e6,
    )
    with tempfile.TemporaryDirectory() as folder, LiveInput(Config.model_construct(camera=storm)) as cameras:
        started_s, cpu_s = time.monotonic(), time.process_time()
        with Recorder(Path(folder, "storm.mcap"), cameras.sensor_size, {}) as recorder:
            recorder.write_all(cameras)
            elapsed_s = time.monotonic() - started_s
        cpu_s = time.process_time() - cpu_s
        recording = open_recording(recorder.path)
        events = sum(len(batch.events) for batch in recording.events())
        frames, size = sum(1 for _ in recording.frames()), recorder.path.stat().st_size
    limits = {
        "compression and the disk": recorder.lost.total() > 0,
        "reading the capture ring": events < sent or frames < storm.frames,
        "the producer, which fell behind": elapsed_s > 1.02 * seconds + 0.1,
    }
    return {
        "million events/s": storm.events_per_s / 1e6,
        "seconds": round(seconds, 1),
        "events lost": sent - events,
        "frames lost": storm.frames - frames,
        "MB/s": round(size / seconds / 1e6),
        "recording cores": round(cpu_s / seconds, 2),
        "limit": next((name for name, reached in limits.items() if reached), None),
    }
