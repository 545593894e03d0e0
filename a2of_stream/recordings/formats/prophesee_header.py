"""The `% key value` lines that begin Prophesee's RAW and DAT files, and the attributes of its HDF5 files."""

import re
from pathlib import Path

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import checked_size

MAX_HEADER_BYTES = 1 << 16
# Older files have no `% end`, and their first word may begin with the byte of a per cent sign.
_LINE = re.compile(rb"% ?(\w\w[^\0-\x08\n]*)\n")
_SENSORS = {"genx320": (320, 320), "gen3": (480, 640), "gen4": (720, 1280), "imx636": (720, 1280)}


def read_header(path: Path) -> tuple[dict[str, str], int]:
    """The fields, in lower case, and the header's length."""
    with path.open("rb") as file:
        head = file.read(MAX_HEADER_BYTES + 4096)
    fields: dict[str, str] = {}
    length = 0
    while "end" not in fields and (line := _LINE.match(head, length)):
        key, _, value = line[1].decode(errors="replace").strip().lower().partition(" ")
        fields[key], length = value.strip(), line.end()
    if length > MAX_HEADER_BYTES:
        raise InputError(f"{path} has a header longer than the limit of {MAX_HEADER_BYTES >> 10} KiB")
    return with_format_fields(fields), length


def with_format_fields(fields: dict[str, str]) -> dict[str, str]:
    """Unpack `format`, which reads like evt3;height=720;width=1280."""
    name, *parts = fields.get("format", "").split(";")
    return fields | {key: value for key, _, value in (part.partition("=") for part in parts)} | {"format": name}


def header_size(fields: dict[str, str], path: Path) -> tuple[int, int] | None:
    for geometry in (f"{fields.get('width')}x{fields.get('height')}", fields.get("geometry", "")):
        if sides := re.fullmatch(r"(-?[0-9]{1,30})x(-?[0-9]{1,30})", geometry):
            return checked_size(int(sides[2]), int(sides[1]), path)
    return next((size for name, size in _SENSORS.items() if name in fields.get("plugin_name", "")), None)
