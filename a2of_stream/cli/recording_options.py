"""The flags of every command that reads a recording."""

import argparse
from pathlib import Path
from typing import Literal, get_args, get_origin

from a2of_stream.common.settings import validate
from a2of_stream.errors import InputError
from a2of_stream.recordings import Recording, RecordingOptions

_EVERYDAY = ("events", "time_offset_us", "start_s", "end_s")


def _flag(name: str) -> str:
    return "--" + name.removesuffix("_s").replace("_", "-")


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    everyday = parser.add_argument_group("reading the recording")
    rare = parser.add_argument_group("for an ambiguous recording (an error names the flag that it needs)")
    for name, field in RecordingOptions.model_fields.items():
        literals = [get_args(kind) for kind in get_args(field.annotation) if get_origin(kind) is Literal]
        (everyday if name in _EVERYDAY else rare).add_argument(
            _flag(name), dest=name, metavar=field.title, help=field.description, choices=next(iter(literals), None)
        )


def open_from_arguments(path: str | Path, arguments: argparse.Namespace) -> Recording:
    return Recording(Path(path).expanduser(), recording_options(arguments))


def recording_options(arguments: argparse.Namespace) -> RecordingOptions:
    given = {name: value for name in RecordingOptions.model_fields if (value := getattr(arguments, name)) is not None}
    try:
        return validate(RecordingOptions, given, None)
    except InputError as error:
        name, _, problem = str(error).partition(": ")
        if name in given:
            raise InputError(f"{_flag(name)} {given[name]}: {problem}") from error
        raise
