"""Runs the command line itself, for the benchmarks."""

import os
import subprocess
import sys
from collections.abc import Sequence

from a2of_stream.errors import ProductError


def start_command(arguments: list[str], assignments: Sequence[str], quiet: bool = True) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "a2of_stream", *arguments, *(f"--set={item}" for item in assignments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL if quiet else None)


def peak_mb_at_end(process: subprocess.Popen[bytes]) -> int:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise ProductError(f"this failed: {process.args!r}")
    return usage.ru_maxrss >> 10
