import argparse

from a2of_stream.cli.config_options import add_config_options, seconds
from a2of_stream.config import load_config
from a2of_stream.pipeline.run import run_live


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    parser.add_argument("--duration", type=seconds, metavar="SECONDS", help="stop after streaming this long")


def run(arguments: argparse.Namespace) -> None:
    run_live(load_config(arguments.config, arguments.set), arguments.duration)
