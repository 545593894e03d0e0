"""`calibrate`: from a recording, or from a rig's cameras while the board is shown."""

import logging
import os
import sys
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from a2of_stream.common.outputs import OutputKind, check_output, write_atomically
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibrate.board import board_page
from a2of_stream.geometry.calibrate.result import check_outputs, picture_path, save, solve_packets
from a2of_stream.pipeline.as_recorded import recorded_packets
from a2of_stream.pipeline.record import captured
from a2of_stream.pipeline.rig import Rig
from a2of_stream.recordings import Recording

DEFAULT_OUTPUT = Path("calibration.yaml")

log = logging.getLogger(__name__)


def calibrate_recording(recording: Recording, output: Path | None, overwrite: bool) -> str:
    output = check_outputs(output or DEFAULT_OUTPUT, overwrite, [x for x in recording.inputs if x.is_file()])
    recording.require_frames_and_events()
    assert recording.sensor_size
    text = save(solve_packets(recorded_packets(recording), recording.sensor_size), output)
    return f"{text}\nWrote {output}, for the key `geometry`, and {picture_path(output)}, where white is agreement."


def calibrate_rig(rig: Rig, output: Path | None, overwrite: bool, duration_s: float, show_board: bool) -> str:
    output = check_outputs(output or rig.calibration_path or DEFAULT_OUTPUT, overwrite)
    with _shown_board() if show_board else nullcontext():
        if not show_board:
            log.info("For %g s, wave the rig slowly in all directions before a sharp, textured scene.", duration_s)
        with captured(rig.uncalibrated(), duration_s) as recording:
            return calibrate_recording(recording, output, overwrite)


def save_board(path: Path, overwrite: bool) -> str:
    page = board_page().encode()
    kind = OutputKind("the board's web page", [".html"], page[: page.index(b"</title>")])
    write_atomically(check_output(path, kind, overwrite), page)
    return f"Wrote {path}. Open it on any screen, and calibrate with --no-board."


@contextmanager
def _shown_board() -> Iterator[None]:
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InputError(
            "there is no screen to show the board on: write it with --save-board board.html for another screen, "
            "or wave the rig before a textured scene, and give --no-board"
        )
    # Sandboxed browsers cannot read the system's temporary folder.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="board-", suffix=".html", dir=Path.cwd()) as page:
        page.write(board_page())
        page.flush()
        webbrowser.open(Path(page.name).as_uri())
        log.info("The board blinks at %s", Path(page.name).as_uri())
        log.info("Click it for the full screen. Focus both cameras, and fill their views with it.")
        if sys.stdin.isatty():
            log.info("Press Enter to start.")
            sys.stdin.readline()
        yield
