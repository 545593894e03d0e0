"""Runs the chosen benchmarks, and prints each as a Markdown table."""

import argparse
import importlib
import json
from collections.abc import Iterable
from typing import Any

from a2of_stream.cli.config_options import add_set_option, seconds, size
from a2of_stream.common.settings import validate
from a2of_stream.config import Processing
from a2of_stream.packets import FrameFormat
from tools.benchmark.client import fresh_process
from tools.benchmark.live import cameras
from tools.benchmark.workload import SCENES

TABLES = ("clips", "throughput", "events", "live", "prediction", "replay", "reading", "recording", "timing")
SIZES = ("346x260", "640x480", "1280x720", "1920x1080")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--sizes", nargs="+", type=size, default=list(map(size, SIZES)), metavar="WxH")
    parser.add_argument("--factors", nargs="+", type=int, choices=range(2, 1025), default=[2, 8, 32], metavar="N")
    parser.add_argument("--seconds", type=seconds, default=3.0, help="for each figure (default: 3)")
    parser.add_argument("--recordings", nargs="+", default=[], metavar="PATH", help="for clips, live and prediction")
    parser.add_argument("--scenes", nargs="*", choices=SCENES, default=list(SCENES), help="of the simulator")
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
        print(f"\n## {table}\n\n{markdown_table(list(_rows(table, arguments)))}", flush=True)


def frame_format_of(width_by_height: tuple[int, int]) -> FrameFormat:
    """Sensors as small as a DAVIS are grey, and larger cameras colour."""
    width, height = width_by_height
    return FrameFormat(height, width, 1 if width <= 346 else 3)


def _rows(table: str, arguments: argparse.Namespace) -> Iterable[dict[str, Any]]:
    formats = list(map(frame_format_of, arguments.sizes))
    settings = validate(Processing, {}, None, assignments=arguments.set)
    time_s, factors = arguments.seconds, arguments.factors
    live_cameras = cameras(formats, arguments.scenes, arguments.recordings)
    inputs: dict[str, tuple[Any, ...]] = {
        "throughput": (settings, formats, factors, time_s),
        "events": (formats, time_s),
        "clips": (settings, arguments.recordings, formats, arguments.scenes, factors, time_s),
        "live": (arguments.set, live_cameras, factors, 3 * time_s),
        "prediction": (arguments.set, live_cameras, factors, 3 * time_s),
        "replay": (arguments.set, max(time_s / 3, 0.2)),
    }
    return importlib.import_module(f"{__package__}.{table}").measure(*inputs.get(table, ()))


def markdown_table(rows: list[dict[str, Any]]) -> str:
    columns = list({column: None for row in rows for column in row})
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
