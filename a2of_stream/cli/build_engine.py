import argparse
from typing import get_args

from a2of_stream.cli.config_options import add_config_options, size
from a2of_stream.engine.settings import BackendName, Precision
from a2of_stream.pipeline.prebuild import prebuild

_FLAGS = {
    "weights": "weights",
    "backend": "engine.backend",
    "precision": "engine.precision",
    "compute_capability": "engine.compute_capability",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser, required=False)
    parser.add_argument("--size", type=size, metavar="WxH", help="of the camera's frames (default: ask the camera)")
    parser.add_argument("--grey", action="store_true", help="the frames of --size are grey")
    parser.add_argument("--weights", metavar="FILE", help="instead of the shipped ones")
    parser.add_argument("--backend", choices=get_args(BackendName))
    parser.add_argument("--precision", choices=get_args(Precision))
    parser.add_argument("--compute-capability", metavar="X.Y", help="TensorRT-RTX builds for this GPU, even if absent")


def run(arguments: argparse.Namespace) -> None:
    flags = [f"{key}={value}" for name, key in _FLAGS.items() if (value := getattr(arguments, name))]
    prebuild(arguments.config, [*arguments.set, *flags], arguments.size, arguments.grey)
