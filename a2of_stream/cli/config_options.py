"""The flags of every command that reads a configuration."""

import argparse
import math

from a2of_stream.packets import MAX_SIDE_PX


def add_set_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="set a key, such as engine.backend=torch"
    )


def add_config_options(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--config", required=required, metavar="NAME", help="a YAML file, or a preset such as davis.yaml"
    )
    add_set_option(parser)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a number of seconds above 0")
    return float(text)


def size(text: str) -> tuple[int, int]:
    """Width and height."""
    width, _, height = text.lower().replace("×", "x").partition("x")
    if not all(side.strip().isdigit() and 1 <= int(side) <= MAX_SIDE_PX for side in (width, height)):
        raise argparse.ArgumentTypeError(f"write it as WIDTHxHEIGHT, such as 640x480, up to {MAX_SIDE_PX} a side")
    return int(width), int(height)
