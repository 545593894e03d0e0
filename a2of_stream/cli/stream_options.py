"""The flags of every command that subscribes to a stream."""

import argparse
from pathlib import Path

from a2of_stream.transport.endpoints import DEFAULT_ENDPOINT


def add_stream_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("endpoint", nargs="?", default=DEFAULT_ENDPOINT, help="where the pipeline publishes (default: %(default)s)")
    add("--server-key", type=Path, metavar="FILE", help="the pipeline's .key file")
    add("--secret-key", type=Path, metavar="FILE", help="this client's .key_secret file")
