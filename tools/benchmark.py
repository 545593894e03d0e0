"""Measure speed, latency and memory."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])  # it runs from a tree that is not installed

from a2of_stream.cli import run_tool
from tools.benchmark import report

if __name__ == "__main__":
    sys.exit(run_tool(report, __doc__))
