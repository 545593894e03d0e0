"""From packets to a calibration file and its picture, or to the reason why there is none."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2

from a2of_stream.common.outputs import OutputKind, check_output, write_atomically
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibrate.quality import overlap, overlay, parallax
from a2of_stream.geometry.calibrate.samples import Sampler
from a2of_stream.geometry.calibrate.solve import Solution, solve
from a2of_stream.geometry.calibration import calibration_yaml
from a2of_stream.packets import Packet

# In pixels of the coarser camera.
GOOD_ERROR = 0.5
MOST_ERROR = 2.0
MOST_PARALLAX = 2.0

GUESS_RATIO = 1.5  # a weak prior that raises the error this much shows that the prior fixes the map, and not the data
FULL_OVERLAP = 0.95

BETTER_INPUT = "use the blinking board, or wave the rig in all directions before a sharp, textured scene"


def solve_packets(packets: Iterable[Packet], sensor_size: tuple[int, int]) -> Solution:
    sampler = Sampler(sensor_size)
    for packet in packets:
        sampler.add(packet)
    return solve(sampler.finish())


def picture_path(output: Path) -> Path:
    return output.with_suffix(".png")


def check_outputs(output: Path, overwrite: bool, inputs: Sequence[Path] = ()) -> Path:
    """Only a calibration vouches for the picture beside it."""
    output = check_output(output, OutputKind("a calibration", (".yaml", ".yml"), b"homography:"), overwrite, inputs)
    cure = "it is not a calibration's picture, so choose another --output"
    check_output(picture_path(output), OutputKind("a picture"), output.exists(), inputs, cure)
    return output


def save(solution: Solution, output: Path) -> str:
    """Returns the report, which the file holds too. A map that cannot be relied on is refused."""
    text = report(solution)
    picture = cv2.imencode(".png", overlay(solution)[..., ::-1])[1].tobytes()
    write_atomically(picture_path(output), picture)
    write_atomically(output, calibration_yaml(solution.calibration, text).encode())
    return text


def report(solution: Solution) -> str:
    shifts, shared, pixel_px = parallax(solution), overlap(solution.calibration), solution.pixel_px
    error_px, weak_prior_error_px, moved_error_px, moved_share = solution.accuracy
    if shifts is None:
        raise InputError(f"too few sharp corners moved to fix the map: check the focus, and {BETTER_INPUT}")
    if not error_px <= MOST_ERROR * pixel_px:
        if solution.offset_us is None:
            cause = "the motion is too even"
        else:
            cause = "too little of the view has changed" if moved_share < 0.5 else "there is too much parallax"
        raise InputError(f"{cause} to fix the map, which could be off by {error_px:.0f} px: {BETTER_INPUT}")
    lines = [
        f"match     {solution.match:.2f} over {len(solution.samples)} pairs of frames",
        f"error     about {error_px:.2f} px; {moved_error_px:.2f} px in the {moved_share:.0%} of the view that changed",
        f"mirrored  {'yes' if solution.calibration.mirrored else 'no'}",
        f"overlap   the sensor sees {shared.of_frame:.0%} of the frame, with {shared.of_sensor:.0%} of its pixels",
        f"parallax  median {shifts.median_px:.2f} px, {shifts.share:.0%} within {shifts.worst_px:.2f} px",
    ]
    is_guess = weak_prior_error_px > max(GUESS_RATIO * error_px, GOOD_ERROR * pixel_px)
    if is_guess:
        lines.append(
            "Where nothing changed, the map is a guess. "
            f"With much tilt or distortion its error could be {weak_prior_error_px:.1f} px."
        )
    if is_guess or error_px > GOOD_ERROR * pixel_px:
        lines.append(f"For a more exact map, {BETTER_INPUT}.")
    if shifts.worst_px > MOST_PARALLAX * pixel_px:
        lines.append(
            "No one map fits all depths. Put the cameras closer together, or calibrate at the subject's depth."
        )
    if shared.of_frame < FULL_OVERLAP:
        lines.append(f"The rest is interpolated from frames alone. To leave it out, set crop: {list(shared.crop)}")
    if solution.offset_us is None:
        lines.append("This input does not show the clock offset, so the frames' times were taken as right.")
    if solution.inverted:
        lines.append("ON events come with darkening. Set invert_polarity: true")
    return "\n".join(lines)
