"""The flags of every command that makes frames from a recording."""

import argparse
from typing import Any, get_args

from a2of_stream.cli.config_options import add_set_option
from a2of_stream.cli.recording_options import add_recording_options
from a2of_stream.common.settings import validate
from a2of_stream.config import Mode, Processing


def add_processing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", metavar="FILE", help="instead of the shipped ones")
    parser.add_argument("--geometry", metavar="FILE", help="a calibration, or 'aligned'")
    parser.add_argument("--crop", metavar="LEFT,TOP,WIDTH,HEIGHT", help="keep this part of each frame")
    parser.add_argument("--scale", metavar="S", help="shrink the frames, such as by 0.5")
    parser.add_argument("--camera-info", metavar="FILE", help="the camera's intrinsics, as ROS saves them in YAML")
    add_set_option(parser)
    add_recording_options(parser)


def add_mode_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mode",
        choices=get_args(Mode),
        help="predict uses earlier input alone (default: interpolate)",
    )


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip", type=int, default=3, metavar="K", help="hold back K frames of K + 1 (default: 3)")
    add_processing_options(parser)


def processing_settings(arguments: argparse.Namespace, **others: Any) -> Processing:
    given = {key: getattr(arguments, key) for key in ("weights", "geometry", "crop", "scale", "camera_info")} | others
    values = {key: value for key, value in given.items() if value is not None}
    settings = validate(Processing, values, None, assignments=arguments.set)
    if settings.mode == "predict" and arguments.weights:  # they are those of the one network that runs
        values["predictor_weights"] = values.pop("weights")
        return validate(Processing, values, None, assignments=arguments.set)
    return settings
