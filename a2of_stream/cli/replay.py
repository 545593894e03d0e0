import argparse
from pathlib import Path

from a2of_stream.cli.processing_options import add_processing_options, processing_settings
from a2of_stream.cli.recording_options import open_from_arguments
from a2of_stream.errors import InputError
from a2of_stream.pipeline.recording_input import prepare
from a2of_stream.pipeline.replay import open_video, replay, summary, warn_of_unused_events


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", metavar="RECORDING", help="a file or a folder")
    rate = parser.add_mutually_exclusive_group()
    rate.add_argument("--factor", metavar="N", help="put N − 1 frames into each pair (default: 8)")
    rate.add_argument("--fps", metavar="R", help="make frames on an even grid of R a second")
    parser.add_argument("--output", type=Path, metavar="PATH", help="a video (.mp4), a ROS 2 bag (.mcap) or a folder")
    parser.add_argument("--publish", metavar="ENDPOINT", help="send the frames by ZeroMQ, once someone subscribes")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")
    parser.add_argument(
        "--slowdown", type=float, metavar="S", help="of a video; 1 is real speed (default: the factor, or 1 with --fps)"
    )
    parser.add_argument("--side-by-side", action="store_true", help="show the camera's own frames beside the new ones")
    add_processing_options(parser)


def run(arguments: argparse.Namespace) -> None:
    output = {"endpoint": arguments.publish} if arguments.publish else None
    settings = processing_settings(arguments, factor=arguments.factor, fps=arguments.fps, output=output)
    recording = open_from_arguments(arguments.recording, arguments)
    source = prepare(recording, settings)
    settings, inputs = source.settings, recording.inputs
    if not (arguments.output or arguments.publish):
        raise InputError("replay needs somewhere to put the frames: give --output slow.mp4, a folder, or --publish")
    sink = arguments.output and open_video(
        arguments.output, settings, arguments.overwrite, arguments.slowdown, arguments.side_by_side, inputs
    )
    status = replay(source, sink, bool(arguments.publish), recording.frame_count)
    warn_of_unused_events(status, recording.path)
    print(summary(status, arguments.output or arguments.publish))
