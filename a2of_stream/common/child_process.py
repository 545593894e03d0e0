"""Starts one of our modules in a new Python, which finds the same libraries as this one."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any


def start_module(module: str, arguments: Sequence[object] = (), **options: Any) -> "subprocess.Popen[bytes]":
    """It calls the module's `main`. `options` are those of `Popen`."""
    # The empty entry is the working directory, where a user's file could shadow a library.
    program = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen([sys.executable, "-c", program, *map(str, arguments)], env=environment, **options)


def describe_exit(returncode: int) -> str:
    return str(signal.strsignal(-returncode)) if returncode < 0 else f"exit {returncode}"
