"""Harm a running pipeline in every way that it must survive, and leave it running."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])  # it runs from a tree that is not installed

from a2of_stream.cli import run_tool
from tools.soak import program

if __name__ == "__main__":
    sys.exit(run_tool(program, __doc__))
