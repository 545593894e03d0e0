"""Events written in other makers' formats, for the reading benchmark and the readers' tests."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from a2of_stream.packets import Events, Trigger
from a2of_stream.recordings.contents import Array
from a2of_stream.recordings.formats.ros_messages import CDR_EVENT

Size = tuple[int, int]  # (H, W)


def _columns(events: Events) -> list[Array]:
    return [events[name].astype(np.int64) for name in ("t_us", "x", "y", "on")]


def _with_triggers(events: Events, triggers: Sequence[Trigger]) -> list[Array]:
    """Columns in order of time, in which a trigger has y = −1."""
    edges = np.array([(edge.t_us, 0, -1, edge.rising) for edge in triggers], np.int64).reshape(-1, 4)
    columns = [np.concatenate(pair) for pair in zip(_columns(events), edges.T)]
    order = np.argsort(columns[0], kind="stable")
    return [column[order] for column in columns]


def _changes(values: Array) -> Array:
    return np.diff(values, prepend=-2) != 0


def evt3_words(events: Events, triggers: Sequence[Trigger] = ()) -> Array:
    t_us, x, y, on = _with_triggers(events, triggers)
    last = np.where(y < 0, 0xA000 | on, 0x2000 | on << 11 | x)
    words = np.stack([0x8000 | t_us >> 12 & 0xFFF, 0x6000 | t_us & 0xFFF, y, last], 1)
    needed = np.stack([_changes(t_us >> 12), _changes(t_us), _changes(y) & (y >= 0), np.ones(len(y), bool)], 1)
    return words[needed].astype("<u2")


def evt2_words(events: Events, triggers: Sequence[Trigger] = ()) -> Array:
    t_us, x, y, on = _with_triggers(events, triggers)
    word = (t_us & 63) << 22 | np.where(y < 0, 10 << 28 | on, on << 28 | x << 11 | y)
    words = np.stack([8 << 28 | t_us >> 6 & 0xFFFFFFF, word], 1)
    return words[np.stack([_changes(t_us >> 6), np.ones(len(y), bool)], 1)].astype("<u4")


def evt21_words(events: Events, triggers: Sequence[Trigger] = ()) -> Array:
    words = evt2_words(events, triggers)
    is_event = words >> 28 <= 1
    mask = np.where(is_event, 1 << (words >> 11 & 31), 0)
    return np.stack([mask, np.where(is_event, words & ~np.uint32(31 << 11), words)], 1).astype("<u4")


def write_raw(path: Path, events: Events, size: Size, encoding: str, triggers: Sequence[Trigger] = ()) -> None:
    words = {"EVT2": evt2_words, "EVT21": evt21_words, "EVT3": evt3_words}[encoding](events, triggers)
    path.write_bytes(f"% format {encoding};height={size[0]};width={size[1]}\n% end\n".encode() + words.tobytes())


def write_dat(path: Path, events: Events, size: Size) -> None:
    t_us, x, y, on = _columns(events)
    header = f"% Data file containing CD events.\n% Version 2\n% Height {size[0]}\n% Width {size[1]}\n\x0c\x08"
    path.write_bytes(header.encode() + np.stack([t_us, on << 28 | y << 14 | x], 1).astype("<u4").tobytes())


def aedat2_records(events: Events, size: Size) -> Array:
    t_us, x, y, on = _columns(events)
    return np.stack([size[0] - 1 - y << 22 | size[1] - 1 - x << 12 | on << 11, t_us], 1)


def write_aedat2(path: Path, records: Array, chip: str) -> None:
    path.write_bytes(f"#!AER-DAT2.0\r\n# AEChip: {chip}\r\n".encode() + records.astype(">u4").tobytes())


def write_aedat4(path: Path, events: Events, size: Size) -> None:
    import dv_processing as dv

    writer = dv.io.MonoCameraWriter(str(path), dv.io.MonoCameraWriter.EventOnlyConfig("camera", size[::-1]))
    for start in range(0, len(events), 10_000):
        store = dv.EventStore()
        for event in events[start : start + 10_000].tolist():  # the library takes no arrays
            store.push_back(*event)
        writer.writeEvents(store)


def write_hdf5(path: Path, events: Events, blosc: bool = False) -> None:
    """As DSEC does."""
    import h5py

    t_us, x, y, on = _columns(events)
    options = {}
    if blosc:
        import hdf5plugin

        options = dict(hdf5plugin.Blosc("zstd", 1))
    with h5py.File(path, "w") as file:
        file["t_offset"] = t_us[0]
        for name, column, kind in ("t", t_us - t_us[0], "u4"), ("x", x, "u2"), ("y", y, "u2"), ("p", on, "u1"):
            file.create_dataset(f"events/{name}", data=column.astype(kind), chunks=(min(len(x), 40_000),), **options)


def write_npz(path: Path, events: Events) -> None:
    np.savez(path, t=events["t_us"], x=events["x"], y=events["y"], p=events["on"])


def write_text(path: Path, events: Events, line: str, per_us: float = 1, head: str = "") -> None:
    """`line` is a format with the fields t, x, y and p."""
    lines = (line.format(t=t_us * per_us, x=x, y=y, p=int(on)) for t_us, x, y, on in events.tolist())
    path.write_text(head + "".join(lines), newline="")


def write_mcap_bag(path: Path, events: Events, size: Size, per_message: int = 10_000) -> None:
    """A ROS 2 bag of dvs_msgs/EventArray."""
    from mcap.writer import CompressionType, Writer

    stored: Array = np.zeros(len(events), CDR_EVENT)
    t_us, stored["x"], stored["y"], stored["p"] = _columns(events)
    stored["s"], stored["ns"] = t_us // 10**6, t_us % 10**6 * 1000
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start("ros2")
        channel = writer.register_channel("/events", "cdr", writer.register_schema("dvs_msgs/msg/EventArray", "", b""))
        for start in range(0, len(stored), per_message):
            part = stored[start : start + per_message]
            head = np.array([0x100, 0, 0, 1, 0, *size, len(part)], "<u4").tobytes()
            writer.add_message(channel, start, head + part.tobytes()[:4] + part.tobytes()[6:-1], start)
        writer.finish()
