"""A receipt beside each output says what it was made from, so that a later run can tell whether it is finished."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from a2of_stream import __version__
from a2of_stream.common.outputs import write_atomically
from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.model.registry import NETWORKS

RECEIPTS = ".a2of-stream"
# These say where and how fast the work is done, and change no frame.
_INCIDENTAL: dict[str, Any] = {"insecure": True, "output": True, "engine": {"directory", "threads"}}


class Receipt(BaseModel):
    settings: dict[str, Any]  # from `settings_fingerprint`
    inputs: dict[str, str]  # a `stat_digest` by each path from the recording's, so that a data set may be moved
    output: str | None = None  # its `stat_digest`; None while it is being moved into place

    def write(self, output: Path) -> None:
        receipt_path(output).parent.mkdir(exist_ok=True)
        write_atomically(receipt_path(output), json.dumps(self.model_dump(), indent=2).encode() + b"\n")


def receipt_path(output: Path) -> Path:
    return output.parent / RECEIPTS / f"{output.name}.json"


def settings_fingerprint(settings: Processing, others: Mapping[str, Any]) -> dict[str, Any]:
    """Only the settings that were given, since a recording may supply the rest. A file counts by its content."""
    given = settings.model_dump(exclude_unset=True, exclude=_INCIDENTAL)
    given["weights"] = settings.weights or NETWORKS[settings.network].shipped_weights
    if settings.predicts:
        given["predictor_weights"] = settings.predictor_weights or NETWORKS["predictor"].shipped_weights
    values = {key: _content_digest(value) if isinstance(value, Path) else value for key, value in _flattened(given)}
    return json.loads(json.dumps(values | dict(others) | {"version": __version__}))


def input_digests(recording: Path, inputs: Iterable[Path]) -> dict[str, str]:
    return {os.path.relpath(path.resolve(), recording.resolve()): stat_digest(path) for path in inputs}


def why_not_finished(output: Path, recording: Path, fingerprint: Mapping[str, Any]) -> str | None:
    """None if it is finished. Otherwise the words that follow the output's name in a message."""
    if not output.exists():
        return "does not exist"
    try:
        receipt = Receipt.model_validate(json.loads(receipt_path(output).read_bytes()))
    except (OSError, ValueError):
        return "exists, and nothing tells how it was made"
    if receipt.output not in (None, stat_digest(output)):
        return "has changed since it was made"
    before, now = receipt.settings, fingerprint
    if keys := sorted(key for key in {*before, *now} if before.get(key) != now.get(key)):
        changes = (f"{key} {before.get(key, 'unset')}, now {now.get(key, 'unset')}" for key in keys)
        return f"was made with other settings ({'; '.join(changes)})"
    for name, digest in receipt.inputs.items():
        if stat_digest(Path(os.path.normpath(Path(os.path.realpath(recording), name)))) != digest:
            return "was made from another recording, or its recording has changed"
    return None


def stat_digest(path: Path) -> str:
    """Of the size and modification time of a file, or of each visible file in a folder."""
    return _short_digest(json.dumps(list(_stats(path, ""))).encode())


def _stats(path: Path, name: str) -> Iterator[tuple[object, ...]]:
    try:
        if path.is_dir():
            for entry in sorted(path.iterdir()):
                if entry.name[0] != ".":
                    yield from _stats(entry, f"{name}/{entry.name}")
        else:
            stat = path.stat()
            yield name, stat.st_size, stat.st_mtime_ns
    except OSError:
        yield name, "unreadable"


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _content_digest(path: Path) -> str:
    try:
        return _short_digest(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
