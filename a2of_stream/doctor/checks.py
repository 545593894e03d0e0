"""`doctor`: which checks run for a machine, a rig and a recording."""

from collections.abc import Callable, Iterator
from itertools import chain, takewhile

from a2of_stream.cameras.playback import time_of
from a2of_stream.config import Processing
from a2of_stream.doctor.agreement import check_agreement
from a2of_stream.doctor.cameras import check_cameras
from a2of_stream.doctor.compute import check_compute
from a2of_stream.doctor.events import EventCounts
from a2of_stream.doctor.findings import Finding, problem
from a2of_stream.doctor.frames import FrameCounts
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import InputError, ProductError
from a2of_stream.geometry.calibrate.samples import Sampler
from a2of_stream.geometry.calibration import Calibration
from a2of_stream.geometry.mapping import Geometry, GeometrySettings
from a2of_stream.packets import EventBatch, EventLoss, Frame, Packet
from a2of_stream.pipeline.agreement import Agreement, measure_agreement
from a2of_stream.pipeline.as_recorded import as_recorded, is_ours, recorded_packets
from a2of_stream.pipeline.record import captured
from a2of_stream.pipeline.rig import Rig
from a2of_stream.recordings import Recording


def check_machine(engine: EngineSettings, search: bool) -> Iterator[Finding]:
    return chain(check_cameras(search), check_compute(engine))


def check_rig(rig: Rig, duration_s: float, search: bool) -> Iterator[Finding]:
    yield from check_machine(rig.config.engine, search)
    advice = "Check the trigger wire and its settings. With no wire, keep something moving until the clocks lock."
    try:
        with captured(rig, duration_s) as recording:
            yield from _check_data(recording, Processing(), duration_s, lambda offset_us: advice)
    except ProductError as error:
        text, _, advice = str(error).partition("\n")
        yield problem("rig", text, advice or "Mend that, and run doctor again.")


def check_recording(recording: Recording, settings: Processing, duration_s: float) -> Iterator[Finding]:
    settings.calibration()  # a bad file is bad input, and no finding

    def advice(offset_us: int) -> str:
        text = f"Give --time-offset-us {recording.options.time_offset_us + offset_us}"
        return text if is_ours(recording) else f"{text}, or leave it to replay, which corrects this by itself."

    return _check_data(recording, settings, duration_s, advice)


def _check_data(
    recording: Recording, settings: Processing, duration_s: float, offset_advice: Callable[[int], str]
) -> Iterator[Finding]:
    size = recording.sensor_size
    frames, events, sampler, losses = FrameCounts(), EventCounts(size or (1, 1)), Sampler(size or (1, 1)), 0
    incomplete = None
    try:
        recording.require_frames_and_events()
    except InputError as error:
        if not (size or recording.frame_format):
            raise
        incomplete = str(error)
    for packet in _first_seconds(recording, duration_s):
        sampler.add(packet)
        losses += isinstance(packet, EventLoss)
        if isinstance(packet, Frame):
            frames.add(packet)
        elif isinstance(packet, EventBatch):
            events.add(packet)
    yield from frames.findings()
    yield from events.findings() if size else ()
    if losses:
        advice = "Unless the file is cut short, raise the sensor's biases, or use a faster USB port and disk."
        yield problem("lost events", f"events are missing at {losses} place{'s' * (losses > 1)}", advice)
    if incomplete:
        yield problem("recording", incomplete, "Mend that, and run doctor again for alignment, clocks and polarity.")
        return
    assert size and recording.frame_format
    try:
        settings = as_recorded(settings, recording)
        calibration = Geometry(settings, recording.frame_format, size).calibration
    except InputError as error:
        calibration = None
        if settings.geometry is not None:
            yield problem("geometry", str(error), "Mend that, and run doctor again.")
    frame_format, inverted = recording.frame_format, settings.invert_polarity

    def measure(on: Calibration) -> Agreement:
        geometry = Geometry(GeometrySettings(geometry=on, invert_polarity=inverted), frame_format, size)
        return measure_agreement(recording, geometry, inverted)

    yield from check_agreement(sampler.finish(), measure, calibration, inverted, offset_advice)


def _first_seconds(recording: Recording, duration_s: float) -> Iterator[Packet]:
    end_us = None

    def in_time(packet: Packet) -> bool:
        nonlocal end_us
        if (t_us := time_of(packet)) is None:
            return True
        end_us = t_us + duration_s * 1e6 if end_us is None else end_us
        return t_us <= end_us

    return takewhile(in_time, recorded_packets(recording))
