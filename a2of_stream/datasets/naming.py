"""Names each output after its recording."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from a2of_stream.datasets.discovery import RECORDING_SUFFIXES
from a2of_stream.errors import InputError
from a2of_stream.sinks.files import FILE_SUFFIXES

FOLDER_FORMAT = "png"
FORMATS = [*(suffix.removeprefix(".") for suffix in FILE_SUFFIXES), FOLDER_FORMAT]


def output_paths(places: Mapping[Path, Path], folder: Path, output_format: str) -> dict[Path, Path]:
    """By recording. `places` is what `find_recordings` gives."""
    names = {recording: _without_suffix(place, recording) for recording, place in places.items()}
    for namesakes in _namesakes(names):  # day1/clip.bag and day2/clip.bag give day1/clip and day2/clip
        full = {recording: os.path.abspath(recording) for recording in namesakes}  # noqa: PTH100 (links keep their names)
        if len({Path(path).parent for path in full.values()}) > 1:
            shared = os.path.commonpath([Path(path).parent for path in full.values()])
            names |= {x: _without_suffix(Path(path).relative_to(shared), x) for x, path in full.items()}
    for namesakes in _namesakes(names):  # clip.bag and clip.h5 give clip_bag and clip_h5
        names |= {x: names[x].with_name(places[x].name.replace(".", "_")) for x in namesakes}
    outputs = {recording: folder / _with_format(name, output_format) for recording, name in names.items()}
    for first, second, *_ in _namesakes(outputs):
        raise InputError(f"{first} and {second} would both be written to {outputs[first]}: rename one")
    if both := set(map(os.path.realpath, outputs)) & set(map(os.path.realpath, outputs.values())):
        raise InputError(f"{min(both)} is a recording, and an output would take its place: choose another --output-dir")
    return outputs


def _without_suffix(place: Path, recording: Path) -> Path:
    if recording.is_dir():
        return place
    suffix = next((x for x in RECORDING_SUFFIXES if place.name.lower().endswith(x)), place.suffix)
    return place.with_name(place.name[: len(place.name) - len(suffix)] or place.name)


def _with_format(name: Path, output_format: str) -> Path:
    if output_format == FOLDER_FORMAT:
        return name.with_name(name.name.replace(".", "_"))  # with a suffix it would be taken for a file
    return name.with_name(f"{name.name}.{output_format}")


def _namesakes(names: Mapping[Path, Path]) -> list[list[Path]]:
    groups = defaultdict(list)
    for recording, name in names.items():
        groups[str(name).casefold()].append(recording)  # some disks ignore case
    return [group for group in groups.values() if len(group) > 1]
