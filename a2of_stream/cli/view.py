import argparse
import contextlib

from a2of_stream.cli.stream_options import add_stream_options
from a2of_stream.viewer.server import open_viewer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stream_options(parser)
    add = parser.add_argument
    add("--port", type=int, default=8080, help="the page's port; 0 takes a free one (default: %(default)s)")
    add("--host", default="127.0.0.1", help="the page's address (default: %(default)s)")
    add("--insecure", action="store_true", help="allow a --host that other machines can reach")
    add("--seconds", type=float, default=5, help="how much to keep for slow motion (default: %(default)s)")


def run(arguments: argparse.Namespace) -> None:
    names = ("endpoint", "port", "host", "insecure", "seconds", "server_key", "secret_key")
    options = {name: getattr(arguments, name) for name in names}
    with contextlib.suppress(KeyboardInterrupt), open_viewer(**options) as viewer:
        print(f"Open {viewer.url} to watch {arguments.endpoint}. Ctrl-C ends the viewer.", flush=True)
        viewer.feed.record()
