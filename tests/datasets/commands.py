import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.docs_pages import ROOT

NAMES = ["a", "b", "c", "d", "day2/a", "day2/b"]
FAST = ["--set=engine.backend=torch", "--factor=4"]
REPLAY = ["replay", "set", "--output-dir", "out", *FAST]


@contextmanager
def started(module, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-m", module, *arguments], env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline_s = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(0.002)
    return result


def contents(folder):
    """Of every file but the receipts."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.parent.name != ".a2of-stream"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def write_times(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*.mp4")}
