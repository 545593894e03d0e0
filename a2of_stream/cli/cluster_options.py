"""The flag of every command that can spread its recordings over a cluster."""

import argparse

from a2of_stream.config import Processing
from a2of_stream.datasets.cluster import check_address


def add_cluster_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cluster", metavar="ADDRESS", help="spread the recordings over this Dask scheduler's workers")


def cluster_address(arguments: argparse.Namespace, settings: Processing) -> str | None:
    return None if arguments.cluster is None else check_address(arguments.cluster, settings.insecure)
