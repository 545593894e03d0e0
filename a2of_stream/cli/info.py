"""`a2of-stream info`"""

import argparse
import dataclasses
import json

from a2of_stream.cli.recording_options import add_recording_options, open_from_arguments
from a2of_stream.doctor.summary import summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", metavar="RECORDING", help="a file or a folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_recording_options(parser)


def run(arguments: argparse.Namespace) -> None:
    summary = summarise(open_from_arguments(arguments.recording, arguments))
    print(json.dumps(dataclasses.asdict(summary), indent=2) if arguments.json else summary)
