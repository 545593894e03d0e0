"""The messages of ROS 1 and ROS 2 bags, in the order of the file, so that a bag without its index still opens.

The rosbags package cannot do this job. A recorder that is killed leaves a bag with no index or end, and rosbags 0.11
gives no message at all from one: it refuses a ROS 1 bag without an index, an MCAP file without its footer, and a
truncated SQLite database.
"""

import bz2
import io
import sqlite3
import struct
import tempfile
import weakref
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import lz4.frame
import zstandard
from mcap import records as mcap_records
from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Damaged, damage
from a2of_stream.recordings.formats.detect import BAG_ARCHIVES
from a2of_stream.recordings.formats.images import numbered_files

MAX_RECORD_BYTES = 1 << 28
ERRORS = (
    OSError,
    ValueError,
    KeyError,
    EOFError,
    RuntimeError,
    OverflowError,
    MemoryError,
    struct.error,
    sqlite3.Error,
    McapError,
    zstandard.ZstdError,
)
_ZSTD = b"\x28\xb5\x2f\xfd"
_MESSAGE, _BAG_HEADER, _CHUNK, _CONNECTION = b"\x02", b"\x03", b"\x05", b"\x07"
Message = tuple[str, bytes, int]  # the topic, the payload, and when it was logged, in nanoseconds


class Ros1File:
    cdr = False

    def __init__(self, path: Path) -> None:
        self.path = path

    def types(self) -> dict[str, str]:
        types = {}
        with self.path.open("rb") as file:
            file.readline(16)
            index_at = int.from_bytes(next(_records(file), ({}, b""))[0][b"index_pos"], "little")
            starts = [file.tell()]  # without its index, all of a bag has to be read
            if 0 < index_at < self.path.stat().st_size:
                starts.insert(0, index_at)
            for start in starts:
                file.seek(start)
                with suppress(*ERRORS):
                    for fields, data in _records(file):
                        if fields[b"op"] == _CONNECTION:
                            types[fields[b"topic"].decode()] = _fields(data)[b"type"].decode()
                    if types:
                        break
        return types

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        wanted: dict[bytes, str] = {}
        index_at = 0
        with self.path.open("rb") as file:
            file.readline(16)
            for fields, data in _records(file):
                if fields[b"op"] == _MESSAGE and fields[b"conn"] in wanted:
                    seconds, nanoseconds = struct.unpack("<II", fields[b"time"])
                    yield wanted[fields[b"conn"]], data, seconds * 10**9 + nanoseconds
                elif fields[b"op"] == _CONNECTION and fields[b"topic"].decode() in topics:
                    wanted[fields[b"conn"]] = fields[b"topic"].decode()
                elif fields[b"op"] == _BAG_HEADER:
                    index_at = int.from_bytes(fields[b"index_pos"], "little")
            if not 0 < index_at <= file.tell():
                raise EOFError("it has no index")


def _records(file: BinaryIO, in_chunk: bool = False) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    while prefix := file.read(4):
        fields = _fields(_exactly(file, _length(prefix)))
        length = _length(file.read(4))
        if fields[b"op"] != _CHUNK or in_chunk:
            yield fields, _exactly(file, length)
            continue
        packed = data = file.read(length)  # a cut chunk still gives its first messages
        if fields[b"compression"] != b"none":
            unpacker = bz2.BZ2Decompressor() if fields[b"compression"] == b"bz2" else lz4.frame.LZ4FrameDecompressor()
            data = unpacker.decompress(packed, max_length=_length(fields[b"size"]))
        yield from _records(io.BytesIO(data), in_chunk=True)
        if len(packed) < length:
            raise EOFError("it ends inside a chunk")


def _length(prefix: bytes) -> int:
    if len(prefix) != 4:
        raise EOFError("it ends inside a record")
    if (length := int.from_bytes(prefix, "little")) > MAX_RECORD_BYTES:
        raise ValueError(f"a record of {length} bytes; the limit is {MAX_RECORD_BYTES >> 20} MiB")
    return length


def _exactly(file: BinaryIO, length: int) -> bytes:
    if len(data := file.read(length)) < length:
        raise EOFError("it ends inside a record")
    return data


def _fields(header: bytes) -> dict[bytes, bytes]:
    fields = {}
    start = 0
    while start < len(header):
        end = start + 4 + _length(header[start : start + 4])
        name, value = header[start + 4 : end].split(b"=", 1)
        fields[name] = value
        start = end
    return fields


class SqliteFile:
    cdr = True

    def __init__(self, path: Path) -> None:
        self.path = path

    def _query(self, query: str, *values: str) -> Iterator[tuple]:
        # An immutable database leaves no files beside it, but would miss what a killed recorder left in its log.
        log = self.path.with_name(f"{self.path.name}-wal")
        mode = "mode=ro" if log.is_file() and log.stat().st_size else "immutable=1"
        uri = f"{self.path.absolute().as_uri()}?{mode}"
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
            database.execute("PRAGMA writable_schema = ON")  # lets SQLite read a cut file as far as it goes
            yield from database.execute(query, values)

    def types(self) -> dict[str, str]:
        return dict(self._query("SELECT CAST(name AS TEXT), CAST(type AS TEXT) FROM topics"))

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        return self._query(
            "SELECT name, CAST(IFNULL(data, '') AS BLOB), CAST(IFNULL(timestamp, 0) AS INTEGER) "
            "FROM messages CROSS JOIN topics ON topics.id = topic_id "
            f"WHERE name IN ({','.join('?' * len(topics))}) ORDER BY messages.id",
            *topics,
        )


class McapFile:
    cdr = True

    def __init__(self, path: Path) -> None:
        self.path = path

    def _records(self) -> Iterator[mcap_records.McapRecord]:
        with self.path.open("rb") as file:
            yield from StreamReader(file, record_size_limit=MAX_RECORD_BYTES).records

    def types(self) -> dict[str, str]:
        records: list[mcap_records.McapRecord] = []
        with suppress(*ERRORS), self.path.open("rb") as file:
            if summary := SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).get_summary():
                records = [*summary.schemas.values(), *summary.channels.values()]
        if not records:
            with suppress(*ERRORS):
                for record in self._records():
                    if isinstance(record, mcap_records.Schema | mcap_records.Channel):
                        records.append(record)
        schemas = {record.id: record.name for record in records if isinstance(record, mcap_records.Schema)}
        channels = [record for record in records if isinstance(record, mcap_records.Channel)]
        self.cdr = not any(channel.message_encoding == "ros1" for channel in channels)
        return {channel.topic: schemas.get(channel.schema_id, "") for channel in channels}

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        wanted: dict[int, str] = {}
        for record in self._records():
            if isinstance(record, mcap_records.Message) and record.channel_id in wanted:
                yield wanted[record.channel_id], record.data, record.log_time
            elif isinstance(record, mcap_records.Channel) and record.topic in topics:
                wanted[record.id] = record.topic


class Bag:
    """A file, or a ROS 2 folder of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        paths = numbered_files(path, (".db3", ".mcap", ".zstd")) if path.is_dir() else [path]
        with damage(path, *ERRORS):
            self.files = [self._open(file) for file in paths if not (file.suffix and file.with_suffix("") in paths)]
            self.types = {topic: kind for file in self.files for topic, kind in file.types().items()}
        if not self.types:
            raise Damaged(f"{path} has no topics: it is empty, or cut short before its first message")
        self.cdr = self.files[0].cdr

    def _open(self, path: Path) -> Ros1File | SqliteFile | McapFile:
        if path.name.lower().endswith(BAG_ARCHIVES):  # rosbag2's compression of whole files
            unpacked = tempfile.NamedTemporaryFile(prefix="a2of-stream-")  # noqa: SIM115 (lives as long as the bag)
            weakref.finalize(self, unpacked.close)
            with path.open("rb") as file:
                zstandard.ZstdDecompressor().copy_stream(file, unpacked.file)
            unpacked.flush()
            path = Path(unpacked.name)
        with path.open("rb") as file:
            magic = file.read(13)
        if magic.startswith(b"#ROSBAG") and magic != b"#ROSBAG V2.0\n":
            raise InputError(f"{path} is not a ROS 1 bag of version 2.0")
        if magic.startswith(b"#ROSBAG"):
            return Ros1File(path)
        return SqliteFile(path) if magic.startswith(b"SQLite") else McapFile(path)

    def messages(self, *topics: str) -> Iterator[tuple[str, bytes]]:
        return ((topic, data) for topic, data, _ in self.logged_messages(*topics))

    def logged_messages(self, *topics: str) -> Iterator[Message]:
        with damage(self.path, *ERRORS):
            for file in self.files:
                for topic, data, logged_ns in file.messages(topics):
                    if self.cdr and data.startswith(_ZSTD):  # rosbag2's compression of single messages
                        data = zstandard.ZstdDecompressor().stream_reader(data).read(MAX_RECORD_BYTES)
                    yield topic, data, logged_ns
