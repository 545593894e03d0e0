"""Whether frames and events agree: in space, in time and in polarity."""

from collections.abc import Callable, Iterator

import numpy as np

from a2of_stream.doctor.findings import Finding, note, ok, problem
from a2of_stream.geometry.calibrate.quality import parallax
from a2of_stream.geometry.calibrate.result import MOST_PARALLAX
from a2of_stream.geometry.calibrate.samples import Sample
from a2of_stream.geometry.calibrate.solve import MEDIUM_PX, NoMatch, Solution, solve
from a2of_stream.geometry.calibrate.views import Views
from a2of_stream.geometry.calibration import Calibration, pixel_centres
from a2of_stream.pipeline.agreement import Agreement

MOST_MISALIGNMENT = 1.5  # in pixels of the coarser camera, or
MOST_MISALIGNMENT_SHARE = 0.003  # of the frame's width, if that is more

CALIBRATE = "Run `a2of-stream calibrate`, and give its file as `geometry`."
MOVE = "Move something sharp and textured back and forth before both cameras, and check again."


def check_agreement(
    samples: list[Sample],
    measure: Callable[[Calibration], Agreement],
    calibration: Calibration | None,
    inverted: bool,
    offset_advice: Callable[[int], str],
) -> Iterator[Finding]:
    """`calibration` and `inverted` are the settings in use. `measure` is what `info` and `replay` measure, on a map."""
    if calibration is None:
        yield problem("alignment", "the two cameras have no calibration", CALIBRATE)
    try:
        solution = solve(samples, calibration)
    except NoMatch:
        yield from _without_a_map(samples, measure(calibration) if calibration else None, inverted, offset_advice)
        return
    if calibration is not None:
        yield (alignment := _alignment(solution, calibration))
        calibration = calibration if alignment.level == "ok" else None
    shifts = parallax(solution)
    if shifts and shifts.worst_px > max(MOST_PARALLAX * solution.pixel_px, _tolerance_px(solution)):
        advice = "Put the cameras closer together or behind a beam splitter, or keep the subject at one depth."
        yield note("parallax", f"with the best map, some things lie {shifts.worst_px:.1f} px apart", advice)
    # The clocks are compared on the right map, so that one fault is not reported as two.
    yield _clock(measure(calibration or solution.calibration), offset_advice)
    yield _polarity(solution.inverted != inverted, inverted)


def _without_a_map(
    samples: list[Sample], found: Agreement | None, inverted: bool, offset_advice: Callable[[int], str]
) -> Iterator[Finding]:
    if found and found.moves and (found.inverted or not found.fault):
        yield note("alignment", "the frames show too few sharp, moving corners to check it closely", MOVE)
        yield _clock(found, offset_advice)
        yield _polarity(found.inverted, inverted)
    elif found and found.fault:
        text, _, advice = found.fault.partition(": ")
        yield problem("agreement", text, advice[0].upper() + advice[1:])
    elif sum(sample.changed_share > 0.02 for sample in samples) >= 3:
        advice = "Check that both cameras are in focus and see the same things, and that their clocks are close."
        yield problem("agreement", "the frames and the events show nothing in common", advice)
    else:
        yield note("agreement", "too little moves to check alignment, clocks and polarity", MOVE)


def _polarity(is_wrong: bool, setting: bool) -> Finding:
    text = f"ON events come with {'darkening' if is_wrong else 'brightening'}{', once inverted' if setting else ''}"
    if is_wrong:
        return problem("polarity", text, f"Set invert_polarity: {str(not setting).lower()}")
    return ok("polarity", text)


def _tolerance_px(solution: Solution) -> float:
    return max(MOST_MISALIGNMENT * solution.pixel_px, MOST_MISALIGNMENT_SHARE * solution.calibration.frame.width)


def _alignment(solution: Solution, calibration: Calibration) -> Finding:
    """Only where something moved: elsewhere the fitted map is a guess."""
    views = Views(solution.samples, solution.calibration, MEDIUM_PX)
    frames, shared = views.frames(solution.calibration)
    evidence = np.abs(sum(frame * event for frame, event in zip(frames, views.events(solution.offset_us or 0))))
    points = views.to_sensor(pixel_centres(views.size))[shared]
    distances_px = np.linalg.norm(calibration.to_frame(points) - solution.calibration.to_frame(points), axis=-1)
    apart_px = float(
        np.average(np.nan_to_num(distances_px, nan=calibration.frame.width), weights=evidence[shared] + 1e-12)
    )
    text = f"where things move, events and frames lie {apart_px:.1f} px apart"
    if solution.calibration.mirrored != calibration.mirrored:
        return problem("alignment", "the events are a mirror image of the frames", CALIBRATE)
    if apart_px <= _tolerance_px(solution):
        return ok("alignment", text)
    if solution.offset_us is None:
        return problem("alignment", f"{text}, which under such even motion may also be the clocks", MOVE)
    return problem("alignment", text, CALIBRATE)


def _clock(found: Agreement, advice: Callable[[int], str]) -> Finding:
    offset = found.offset
    if found.one_clock and not found.clock_offset:
        return ok("clock offset", "one chip times both the frames and the events")
    if offset is None or not (offset.sure or found.clock_offset):
        return note("clock offset", "this motion does not show it", MOVE)
    intervals = offset.offset_us / offset.interval_us
    text = f"the frames' times are {abs(offset.offset_us) / 1e3:.2f} ms {'early' if intervals > 0 else 'late'}"
    text += f" ({abs(intervals):.2f} frame intervals)"
    if not found.clock_offset:
        return ok("clock offset", text)
    return (problem if found.clock_is_a_problem else note)("clock offset", text, advice(offset.offset_us))
