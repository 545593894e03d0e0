"""A recording as the loop's input: its settings, its grid, and its packets on one clock."""

import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from a2of_stream.config import Processing
from a2of_stream.events.latency import as_latency_us, latency_left_us
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Frame, Packet
from a2of_stream.pipeline.agreement import Agreement, measure_agreement, on_sensor
from a2of_stream.pipeline.as_recorded import as_recorded, is_ours, recorded_packets
from a2of_stream.pipeline.event_check import EventCheck
from a2of_stream.recordings import Recording

if TYPE_CHECKING:
    from a2of_stream.timesync.drift import DriftFollower

_TO_KEEP = "(--time-offset-us 0 keeps them)"

log = logging.getLogger(__name__)


class Input(NamedTuple):
    settings: Processing  # the user's, and for the rest those of the live run, if the recording is ours
    geometry: Geometry  # which brings the packets onto one grid
    packets: Callable[[], Iterator[Packet]]  # from the start, on one clock
    usual_interval_us: int | None = None
    events_fit: bool = True
    latency_us: int | None = None  # the sensor's, if the look ahead has found it

    def event_check(self, geometry: Geometry, settings: Processing) -> EventCheck | None:
        return EventCheck(geometry, settings, self.events_fit, self.latency_us)


def prepare(
    recording: Recording,
    given: Processing,
    stride: int = 1,
    thinned: Callable[[Iterator[Packet]], Iterator[Packet]] = iter,
) -> Input:
    """`thinned` leaves only every `stride`th frame, before anything is learnt from the frames.

    A clear offset is corrected and its drift followed, unless one chip timed everything, the user has given an offset,
    or a live run is to be repeated. Prediction learns nothing from the look ahead, which only warns.
    """
    recording.require_frames_and_events()
    assert recording.frame_format and recording.sensor_size
    settings = as_recorded(given, recording)
    geometry = Geometry(settings, recording.frame_format, recording.sensor_size, recording.camera_info)
    repeats_live = is_ours(recording) and "geometry" not in given.model_fields_set
    keeps_times = recording.one_clock or repeats_live or "time_offset_us" in recording.options.model_fields_set
    agreement = measure_agreement(recording, geometry, settings.invert_polarity, stride, thinned)
    _tell(recording, agreement, keeps_times or settings.predicts)
    if settings.predicts:
        agreement = Agreement(None, recording.one_clock, agreement.moves)

    def packets() -> Iterator[Packet]:
        as_stamped = thinned(recorded_packets(recording))
        if keeps_times or (agreement.holds_throughout and not agreement.inverted):
            return as_stamped
        from a2of_stream.timesync.drift import DriftFollower  # late: Numba is slow to import

        follower = DriftFollower(agreement.offset, on_sensor(geometry, agreement.parallax_px), stride)
        return _followed(recording, as_stamped, follower)

    fits = repeats_live or not agreement.holds_throughout
    latency_us = None if repeats_live else as_latency_us(agreement.offset)
    if agreement.offset and agreement.offset.clear and not keeps_times:
        latency_us = latency_left_us(agreement.offset)
    return Input(settings, geometry, packets, recording.usual_interval_us * stride, fits, latency_us)


def _tell(recording: Recording, agreement: Agreement, keeps_times: bool) -> None:
    offset = agreement.clock_offset
    if agreement.fault:
        log.warning("warning: %s: %s", recording.path, agreement.fault)
    if offset and not keeps_times:
        log.warning("%s: the frames' times are moved by %s %s", recording.path, offset, _TO_KEEP)
    elif offset and 2 * abs(offset.offset_us) > offset.interval_us:
        log.warning("warning: %s: %s", recording.path, agreement.clock_advice(recording))
    if not offset:
        recording.note_separate_starts()


def _followed(recording: Recording, packets: Iterator[Packet], follower: "DriftFollower") -> Iterator[Packet]:
    from a2of_stream.timesync.offset import with_offset

    first_us, told = None, False
    for packet in with_offset(packets, follower.see):
        if isinstance(packet, Frame):
            first_us = packet.t_us if first_us is None else first_us
            if follower.following and not told:
                told, when = True, f"from {(packet.t_us - first_us) / 1e6:.1f} s on"
                log.warning("%s: %s, the frames' times follow the events' clock %s", recording.path, when, _TO_KEEP)
        yield packet
    if told and follower.track:
        found = f"{follower.offset_us:+d} µs, drifting by {follower.track.drift_ppm:+.0f} ppm"
        log.warning("%s: the last frame's time was moved by %s", recording.path, found)
