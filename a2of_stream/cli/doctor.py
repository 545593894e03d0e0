import argparse

from a2of_stream.cli.config_options import add_set_option, seconds
from a2of_stream.cli.recording_options import add_recording_options, open_from_arguments
from a2of_stream.common.settings import validate
from a2of_stream.config import Processing
from a2of_stream.doctor.checks import check_machine, check_recording, check_rig
from a2of_stream.doctor.findings import show
from a2of_stream.pipeline.rig import load_rig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("recording", nargs="?", metavar="RECORDING", help="check this in place of the machine")
    source.add_argument("--config", metavar="NAME", help="also open this configuration's cameras, and check their data")
    add_set_option(parser)
    parser.add_argument("--geometry", metavar="FILE", help="a calibration, or 'aligned'")
    parser.add_argument("--duration", type=seconds, default=5.0, metavar="SECONDS", help="to look at (default: 5)")
    parser.add_argument("--search", action="store_true", help="ask each SDK for cameras, on the local network too")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_recording_options(parser)


def run(arguments: argparse.Namespace) -> None:
    assignments = arguments.set + ([f"geometry={arguments.geometry}"] if arguments.geometry else [])
    if arguments.config:
        findings = check_rig(load_rig(arguments.config, assignments), arguments.duration, arguments.search)
    else:
        settings = validate(Processing, {}, None, assignments=assignments)
        if arguments.recording:
            findings = check_recording(
                open_from_arguments(arguments.recording, arguments), settings, arguments.duration
            )
        else:
            findings = check_machine(settings.engine, arguments.search)
    show(findings, arguments.json)
