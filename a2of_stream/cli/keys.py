import argparse
from pathlib import Path

from a2of_stream.transport.keys import make_keys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="one for the pipeline and one for each client")
    parser.add_argument("--folder", type=Path, default=Path("keys"), help="where to write them (default: keys)")
    parser.epilog = (
        "For example, after `a2of-stream keys server laptop`, run the pipeline with --set "
        "output.secret_key=keys/server.key_secret --set output.allowed_clients=keys/laptop.key, and give the laptop "
        "server.key and laptop.key_secret."
    )


def run(arguments: argparse.Namespace) -> None:
    for path in make_keys(arguments.folder, arguments.names):
        print(path)
