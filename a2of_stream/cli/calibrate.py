import argparse
from pathlib import Path

from a2of_stream.cli.config_options import add_set_option, seconds
from a2of_stream.cli.recording_options import add_recording_options, open_from_arguments
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibrate.command import calibrate_recording, calibrate_rig, save_board
from a2of_stream.pipeline.rig import load_rig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("recording", nargs="?", metavar="RECORDING", help="of the board, or of ordinary motion")
    source.add_argument("--config", metavar="NAME", help="use this configuration's cameras, and show the board")
    source.add_argument("--save-board", type=Path, metavar="FILE", help="only write the board, as a web page")
    add_set_option(parser)
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="default: the file that `geometry` names, or calibration.yaml"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier calibration")
    parser.add_argument("--duration", type=seconds, default=6.0, metavar="SECONDS", help="of the capture (default: 6)")
    parser.add_argument("--no-board", action="store_true", help="use ordinary motion, or a board on another screen")
    add_recording_options(parser)


def run(arguments: argparse.Namespace) -> None:
    output, overwrite = arguments.output, arguments.overwrite
    if arguments.set and not arguments.config:
        raise InputError("--set changes a configuration, so it needs --config")
    if arguments.save_board:
        print(save_board(arguments.save_board, overwrite))
    elif arguments.config:
        rig = load_rig(arguments.config, arguments.set)
        print(calibrate_rig(rig, output, overwrite, arguments.duration, not arguments.no_board))
    else:
        print(calibrate_recording(open_from_arguments(arguments.recording, arguments), output, overwrite))
