import argparse
from pathlib import Path

from a2of_stream.cli.cluster_options import add_cluster_option, cluster_address
from a2of_stream.cli.processing_options import add_mode_option, add_processing_options, processing_settings
from a2of_stream.cli.recording_options import open_from_arguments, recording_options
from a2of_stream.config import Processing
from a2of_stream.datasets.naming import FORMATS
from a2of_stream.datasets.replay import replay_all
from a2of_stream.errors import InputError
from a2of_stream.pipeline.recording_input import prepare
from a2of_stream.pipeline.replay import open_video, replay, summary, warn_of_unused_events

_FORMAT = "mp4"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recordings",
        nargs="+",
        metavar="RECORDING",
        help="a file or a folder; with --output-dir, many or a folder of them",
    )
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
    parser.add_argument("--output-dir", type=Path, metavar="DIR", help="an output per recording, unless finished")
    parser.add_argument("--format", choices=FORMATS, help=f"of those outputs; png is a folder (default: {_FORMAT})")
    add_mode_option(parser)
    add_cluster_option(parser)
    add_processing_options(parser)


def run(arguments: argparse.Namespace) -> int:
    output = {"endpoint": arguments.publish} if arguments.publish else None
    settings = processing_settings(
        arguments, factor=arguments.factor, fps=arguments.fps, mode=arguments.mode, output=output
    )
    if arguments.output_dir:
        return _replay_many(arguments, settings)
    if len(arguments.recordings) > 1:
        raise InputError("several recordings need --output-dir DIR, which gets an output for each")
    if arguments.format or arguments.cluster is not None:
        raise InputError("--format and --cluster need --output-dir DIR")
    _replay_one(arguments, settings)
    return 0


def _replay_many(arguments: argparse.Namespace, settings: Processing) -> int:
    if arguments.output or arguments.publish:
        raise InputError("--output and --publish are for one recording, and cannot go with --output-dir")
    return replay_all(
        arguments.recordings,
        recording_options(arguments),
        settings,
        arguments.output_dir,
        arguments.format or _FORMAT,
        {"slowdown": arguments.slowdown, "side_by_side": arguments.side_by_side},
        arguments.overwrite,
        cluster_address(arguments, settings),
    )


def _replay_one(arguments: argparse.Namespace, settings: Processing) -> None:
    recording = open_from_arguments(arguments.recordings[0], arguments)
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
