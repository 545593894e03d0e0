"""Lines and fields of text tables, as people and spreadsheets save them."""

import csv
import io
import math
import re
from pathlib import Path
from typing import IO, TextIO

from a2of_stream.errors import InputError

MAX_LINE_CHARS = 1 << 16
_COMMENT = re.compile(r"%|//|#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #REF! is no comment
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")


def as_text(file: IO[bytes]) -> TextIO:
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def read_lines(file: TextIO, path: Path, chars: int) -> str:
    """About so many characters, in whole lines. Only the file's last line can lack its end."""
    text = file.read(chars)
    rest = file.readline(MAX_LINE_CHARS)
    if "\0" in text[:256]:
        raise InputError(f"{path} is not UTF-8 text; if it is UTF-16, save it again as UTF-8")
    if len(rest) == MAX_LINE_CHARS:
        raise InputError(f"{path} has a line longer than the limit of {MAX_LINE_CHARS} characters")
    return text + rest


def is_blank(line: str) -> bool:
    """A comment, or a row of empty cells."""
    text = line.strip(' \t,;|"\ufeff\x1a\xa0')
    return not text or bool(_COMMENT.match(text))


def delimiter_of(line: str) -> str | None:
    """None stands for blanks. A comma between digits is a decimal mark if something else divides the line."""
    for mark in ";|\t":
        if mark in line.strip():
            return None if mark == "\t" and re.search(r"\d +\d|\t\t", line) else mark
    blanks_divide = re.search(r"\d +[^\s,]", line) and not re.search(r"\D,|,\D", line)
    return "," if "," in line and not blanks_divide else None


def split(line: str, delimiter: str | None) -> list[str]:
    """Without the empty cells that pad a row."""
    line = line[:MAX_LINE_CHARS].lstrip("\ufeff").replace("\0", "\ufffd")  # Python 3.10's csv raises at a NUL
    if delimiter is None:
        line = " ".join(re.sub(r"\s+(?=[\[(])", "", line[:4096]).split())  # "time [s]" is one name
    fields = [
        field.strip() for field in next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True), [])
    ]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def number(field: str) -> float | None:
    value = float(field.replace(",", ".")) if _NUMBER.fullmatch(field) else math.nan
    return value if abs(value) < 1e30 else None


def column_names(line: str, delimiter: str | None, count: int) -> list[str]:
    """The names in a header line, if there is one for each column."""
    line = line.lstrip("#%/ ")
    for names in (split(line, delimiter), split(line, delimiter_of(line)), split(line, None)):
        if len(names) == count:
            return names
    return []


def quoted(line: str) -> str:
    return repr(line.strip()[:60])
