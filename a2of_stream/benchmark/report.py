"""Runs the chosen benchmarks, and prints each as a Markdown table."""

import argparse
import importlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from a2of_stream.benchmark.client import fresh_process
from a2of_stream.cli.config_options import add_set_option, seconds, size
from a2of_stream.config import Processing
from a2of_stream.records import FrameFormat
from a2of_stream.settings import validate

TABLES = ("throughput", "events", "live", "replay", "reading", "recording", "timing")
SIZES = ("346x260", "640x480", "1280x720", "1920x1080")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--sizes", nargs="+", type=size, default=list(map(size, SIZES)), metavar="WxH")
    parser.add_argument("--factors", nargs="+", type=int, choices=range(2, 1025), default=[2, 8, 32], metavar="N")
    parser.add_argument("--seconds", type=seconds, default=3.0, help="for each figure (default: 3)")
    parser.add_argument("--prototype", type=Path, metavar="FOLDER", help="also time the network.py in this folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each row")
    add_set_option(parser)


def run(arguments: argparse.Namespace) -> None:
    for table in arguments.tables:
        with fresh_process() as process:
            process.submit(_print_rows, table, arguments).result()


def _print_rows(table: str, arguments: argparse.Namespace) -> None:
    if arguments.json:
        for row in _rows(table, arguments):
            print(json.dumps({"table": table} | row, ensure_ascii=False), flush=True)
    else:
        _print_table(table, list(_rows(table, arguments)))


def _rows(table: str, arguments: argparse.Namespace) -> Iterable[dict[str, Any]]:
    # Sensors as small as a DAVIS are grey, and larger cameras colour.
    formats = [FrameFormat(height, width, 1 if width <= 346 else 3) for width, height in arguments.sizes]
    settings = validate(Processing, {}, None, assignments=arguments.set)
    time_s, factors = arguments.seconds, arguments.factors
    inputs: dict[str, tuple[Any, ...]] = {
        "throughput": (settings, formats, factors, time_s, arguments.prototype),
        "events": (formats, time_s),
        "live": (arguments.set, formats, factors, 3 * time_s),
        "replay": (arguments.set, max(time_s / 3, 0.2)),
    }
    return importlib.import_module(f"{__package__}.{table}").measure(*inputs.get(table, ()))


def _print_table(title: str, rows: list[dict[str, Any]]) -> None:
    columns = list({column: None for row in rows for column in row})
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    print(f"\n## {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
