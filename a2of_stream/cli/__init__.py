"""The `a2of-stream` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import importlib
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from a2of_stream import __version__
from a2of_stream.errors import InputError, ProductError

COMMANDS = {
    "run": "turn cameras into a live high-speed stream",
    "replay": "make slow motion from a recording",
    "demo": "film the simulated camera in slow motion",
    "info": "tell what is in a recording, and what looks wrong",
    "evaluate": "score new frames against skipped true ones",
    "record": "write the cameras' frames and events to an MCAP file",
    "calibrate": "find the map between an event sensor's pixels and a camera's",
    "keys": "make the keys that let a stream leave this machine",
    "view": "watch a running stream in a browser",
    "ros": "republish a running stream in ROS 2",
    "doctor": "check this machine, a rig or a recording, and say what to do",
    "adapt": "fit the network to your own cameras",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("a2of-stream", description="A high-speed camera made from frames and events.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # only the chosen command pays for its imports
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    return run_command(lambda: arguments.run(arguments))


def run_tool(module: ModuleType, description: str | None) -> int:
    """Run a module of the same shape as a subcommand, for the scripts in tools/."""
    parser = argparse.ArgumentParser(description=description)
    module.add_arguments(parser)
    arguments = parser.parse_args()
    return run_command(lambda: module.run(arguments))


def run_command(command: Callable[[], int | None]) -> int:
    """Run a command or a tool, and turn its failure into a message and an exit status."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("a2of_stream").setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):  # a script's background job starts with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        return command() or 0
    except (ProductError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 1
