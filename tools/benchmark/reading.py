"""How fast each format's events are read, and whether time and memory scale."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from a2of_stream.packets import Events, make_events
from a2of_stream.recordings import open_recording
from tests.recordings import event_writers as writers

SIZE = (480, 640)
EVENTS_PER_US = 5

# A name, a suffix, the library that it needs and a writer.
FORMATS: list[tuple[str, str, str, Callable[[Path, Events], None]]] = [
    ("aedat4 (LZ4)", ".aedat4", "dv_processing", lambda path, events: writers.write_aedat4(path, events, SIZE)),
    ("aedat2", ".aedat", "numba", lambda path, e: writers.write_aedat2(path, writers.aedat2_records(e, SIZE), "640")),
    ("RAW, EVT2", ".raw", "numba", lambda path, events: writers.write_raw(path, events, SIZE, "EVT2")),
    ("RAW, EVT2.1", ".raw", "numba", lambda path, events: writers.write_raw(path, events, SIZE, "EVT21")),
    ("RAW, EVT3", ".raw", "numba", lambda path, events: writers.write_raw(path, events, SIZE, "EVT3")),
    ("DAT", ".dat", "numpy", lambda path, events: writers.write_dat(path, events, SIZE)),
    ("HDF5", ".h5", "h5py", writers.write_hdf5),
    ("HDF5 (Blosc, as DSEC)", ".h5", "hdf5plugin", lambda path, events: writers.write_hdf5(path, events, blosc=True)),
    ("ROS 2 bag, dvs_msgs", ".mcap", "mcap", lambda path, events: writers.write_mcap_bag(path, events, SIZE)),
    ("NumPy (.npz)", ".npz", "numpy", writers.write_npz),
    ("CSV", ".csv", "numpy", lambda path, events: writers.write_text(path, events, "{x},{y},{p},{t}\n")),
    ("text in seconds", ".txt", "numpy", lambda path, e: writers.write_text(path, e, "{t:.9f} {x} {y} {p}\n", 1e-6)),
]


def measure(event_count: int = 5_000_000) -> list[dict[str, Any]]:
    """Opening a file and taking all its events, in CPU time. Their addresses are random, which is the worst case."""
    random = np.random.default_rng(0)
    t_us = 1_000_000 + np.sort(random.integers(0, event_count // EVENTS_PER_US, event_count))
    events = make_events(t_us, *(random.integers(0, top, event_count) for top in (*SIZE[::-1], 2)))
    rows = []
    for name, suffix, library, write in FORMATS:
        if find_spec(library):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"events{suffix}")
                short, long = (_read(path, write, events[:count]) for count in (event_count // 10, event_count))
            rows.append(
                {
                    "format": name,
                    "million events/s": round(long[0], 1),
                    "at a tenth of the size": round(short[0], 1),
                    "peak MB": round(long[1], 1),
                    "peak MB at a tenth": round(short[1], 1),
                }
            )
    return rows


def _read(path: Path, write: Callable[[Path, Events], None], events: Events) -> tuple[float, float]:
    def cpu_s() -> float:
        start_s = time.process_time()
        count = sum(len(batch.events) for batch in open_recording(path).events())
        if count != len(events):
            raise RuntimeError(f"{count} of {len(events)} events were read from {path.name}")
        return time.process_time() - start_s

    write(path, events)
    best_s = min(cpu_s() for _ in range(3))
    tracemalloc.start()
    try:
        cpu_s()
        return len(events) / best_s / 1e6, tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
