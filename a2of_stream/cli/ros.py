import argparse
import contextlib

from a2of_stream.cli.stream_options import add_stream_options
from a2of_stream.sinks.ros_bridge import republish
from a2of_stream.transport.subscriber import Subscriber


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stream_options(parser)
    parser.add_argument(
        "--ros-args", nargs=argparse.REMAINDER, default=[], help="the rest is for ROS, such as -r __ns:=/front"
    )


def run(arguments: argparse.Namespace) -> None:
    keys = {"server_key": arguments.server_key, "secret_key": arguments.secret_key}
    with (
        contextlib.suppress(KeyboardInterrupt),
        Subscriber(arguments.endpoint, follow=True, imu=True, **keys) as stream,
    ):
        republish(stream, arguments.ros_args)
