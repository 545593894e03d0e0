"""What passes between a command and its workers. It travels as JSON text, in both directions."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from typing_extensions import Self

from a2of_stream import __version__
from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.recordings import Recording, RecordingOptions


class FatalError(InputError):
    """Other recordings would fail in the same way, so the run stops."""


@contextmanager
def fatal_errors() -> Iterator[None]:
    """Around a step that does not depend on the recording."""
    try:
        yield
    except InputError as error:
        raise FatalError(str(error)) from error


class _Message(BaseModel):
    def as_text(self) -> str:
        """One line. Unset settings stay unset, and unlike pydantic's encoder this one takes any file name."""
        return json.dumps(self.model_dump(exclude_unset=True), default=os.fspath)

    @classmethod
    def from_text(cls, text: str | bytes) -> Self:
        return cls.model_validate(json.loads(text))


class Task(_Message):
    function: str  # "module:name"; it takes the task and the worker's `EngineCache`, and returns plain data
    recording: Path
    options: RecordingOptions
    settings: Processing
    arguments: dict[str, Any]  # the function's own

    @classmethod
    def of(
        cls, function: Callable, path: Path, options: RecordingOptions, settings: Processing, arguments: dict[str, Any]
    ) -> Self:
        name = f"{function.__module__}:{function.__name__}"
        return cls(function=name, recording=path, options=options, settings=settings, arguments=arguments)

    @property
    def inputs(self) -> list[Path]:
        """The recording, and the files that its options and the settings name."""
        return [self.recording, *(value for _, value in (*self.options, *self.settings) if isinstance(value, Path))]

    def open_recording(self) -> Recording:
        return Recording(self.recording, self.options)


class Reply(_Message):
    result: Any = None
    error: str | None = None
    bad_input: bool = False
    fatal: bool = False
    warnings: list[str] = []


@cache
def build_name() -> str:
    """The version, and a digest of the code and the weights, which tells two checkouts of one version apart."""
    package = Path(__file__).parents[1]
    files = sorted([*package.rglob("*.py"), *package.rglob("*.safetensors")])
    return f"{__version__} (build {hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:8]})"
