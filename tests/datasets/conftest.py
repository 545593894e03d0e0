import shutil

import pytest

from a2of_stream import open_recording
from a2of_stream.cli import main
from tests.datasets.commands import FAST, NAMES
from tests.folder_clips import events_of, write_folder


@pytest.fixture(scope="session")
def originals(clip, tmp_path_factory):
    """Recordings that all differ, each with what a plain `replay` makes of it."""
    root, recording = tmp_path_factory.mktemp("originals"), open_recording(clip)
    frames, events = list(recording.frames()), events_of(recording.events())
    for start, name in enumerate(NAMES):
        path = write_folder(root / "set" / name, frames[start : start + 5], events)
        assert main(["replay", str(path), "--output", str(root / "expected" / f"{name}.mp4"), *FAST]) == 0
    return root


@pytest.fixture
def here(originals, tmp_path, monkeypatch):
    """The working directory, with its own `set` and `expected`."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
