"""The check that replay and evaluate make of a recording's two clocks."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Frame, Packet
from a2of_stream.pipeline.as_recorded import is_ours, recorded_packets
from a2of_stream.recordings.recording import Recording, up_to_any_damage

if TYPE_CHECKING:
    from a2of_stream.timesync.drift import DriftFollower

_TO_KEEP = "(--time-offset-us 0 keeps them)"

log = logging.getLogger(__name__)


def on_one_clock(
    recording: Recording, geometry: Geometry, geometry_given: bool, inverted: bool, stride: int = 1
) -> Iterator[Packet]:
    """Corrects a clear offset and follows its drift, unless the user has given one or a live run is to be repeated.

    `inverted` is the setting `invert_polarity`.
    """
    if (is_ours(recording) and not geometry_given) or "time_offset_us" in recording.options.model_fields_set:
        recording.require_frames_and_events()  # it notes clocks that seem to be apart
        return recorded_packets(recording)

    from a2of_stream.timesync.drift import DriftFollower  # late: Numba is slow to import
    from a2of_stream.timesync.offset import find_offset

    offset = find_offset(up_to_any_damage(recording.packets()), geometry.frame_on_sensor, stride)
    if offset and offset.within(0.5) and (offset.correlation < 0) != inverted:
        advice = f"give --set invert_polarity={str(not inverted).lower()}"
        log.warning("warning: %s: the events run against the change in the frames; %s", recording.path, advice)
    if offset and offset.clear:
        log.warning("%s: the frames' times are moved by %s %s", recording.path, offset, _TO_KEEP)
    else:
        recording.note_separate_starts()
    return _followed(recording, DriftFollower(offset, geometry.frame_on_sensor, stride))


def _followed(recording: Recording, follower: "DriftFollower") -> Iterator[Packet]:
    from a2of_stream.timesync.offset import with_offset

    first_us, told = None, False
    for packet in with_offset(recorded_packets(recording), follower.see):
        if isinstance(packet, Frame):
            first_us = packet.t_us if first_us is None else first_us
            if follower.following and not told:
                told, when = True, f"from {(packet.t_us - first_us) / 1e6:.1f} s on"
                log.warning("%s: %s, the frames' times follow the events' clock %s", recording.path, when, _TO_KEEP)
        yield packet
    if told and follower.track:
        found = f"{follower.offset_us:+d} µs, drifting by {follower.track.drift_ppm:+.0f} ppm"
        log.warning("%s: the last frame's time was moved by %s", recording.path, found)
