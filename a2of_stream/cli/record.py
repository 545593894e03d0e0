import argparse
from pathlib import Path

from a2of_stream.cli.config_options import add_config_options, seconds
from a2of_stream.errors import InputError
from a2of_stream.pipeline.record import record, summary
from a2of_stream.pipeline.rig import load_rig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="an .mcap file (default: the key `record`)")
    parser.add_argument("--duration", type=seconds, metavar="SECONDS", help="stop after this long, not at Ctrl-C")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier recording")


def run(arguments: argparse.Namespace) -> None:
    rig = load_rig(arguments.config, arguments.set)
    if not (path := arguments.output or rig.config.record):
        raise InputError("record needs a file to write: give --output clip.mcap")
    print(summary(record(rig, path.expanduser(), arguments.duration, arguments.overwrite)))
