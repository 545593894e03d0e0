import argparse
from itertools import takewhile
from pathlib import Path

from a2of_stream.cameras.simulated.camera import SimulatorSettings
from a2of_stream.cli.config_options import add_set_option, seconds
from a2of_stream.config import PRESETS, load_config
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Frame
from a2of_stream.pipeline.recording_input import Input
from a2of_stream.pipeline.replay import open_video, replay, summary

_NEXT = """To watch it live, run these in two terminals:
  a2of-stream run --config simulator.yaml
  a2of-stream view"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, default=Path("demo.mp4"), metavar="PATH", help="default: demo.mp4")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")
    parser.add_argument("--duration", type=seconds, default=1.0, metavar="SECONDS", help="to film (default: 1)")
    add_set_option(parser)


def run(arguments: argparse.Namespace) -> None:
    config = load_config(PRESETS / "simulator.yaml", arguments.set)
    camera, end_us = config.camera, arguments.duration * 1e6
    if not isinstance(camera, SimulatorSettings):
        raise InputError("the demo films the simulated camera; use `run` or `replay` for another")
    geometry = Geometry(config, camera.frame_format, camera.frame_format[:2])
    packets = takewhile(lambda packet: not isinstance(packet, Frame) or packet.t_us <= end_us, camera.packets())
    sink = open_video(arguments.output, config, arguments.overwrite, side_by_side=True)
    status = replay(
        Input(config, geometry, lambda: packets), sink, frame_count=int(arguments.duration * camera.fps) + 1
    )
    print(summary(status, arguments.output), _NEXT, sep="\n")
