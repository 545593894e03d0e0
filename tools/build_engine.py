"""Build an engine ahead of its first run, and compare it with torch."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])  # it runs from a tree that is not installed

from a2of_stream.cli import build_engine, run_tool

if __name__ == "__main__":
    sys.exit(run_tool(build_engine, __doc__))
