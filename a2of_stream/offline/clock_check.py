"""The check that replay and evaluate make of a recording's two clocks."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.offline.as_recorded import as_recorded, is_ours, recorded_packets
from a2of_stream.records import Packet
from a2of_stream.sources.recordings import Recording
from a2of_stream.sync.geometry import Geometry

log = logging.getLogger(__name__)


def on_one_clock(recording: Recording, settings: Processing, geometry: Geometry, stride: int = 1) -> Iterator[Packet]:
    """Corrects a clear offset, unless the user has given one, or the replay is to repeat a live run of ours."""
    from a2of_stream.sync.offset import find_offset, with_offset  # late: Numba is slow to import

    repeats_live_run = is_ours(recording) and "geometry" not in settings.model_fields_set
    if not (repeats_live_run or "time_offset_us" in recording.options.model_fields_set):
        offset = find_offset(_up_to_any_damage(recording), geometry.frame_on_sensor, stride)
        if offset and offset.within(0.5):
            inverted = offset.correlation < 0
            if inverted != as_recorded(settings, recording).invert_polarity:
                advice = f"give --set invert_polarity={str(inverted).lower()}"
                log.warning("warning: %s: the events run against the change in the frames; %s", recording.path, advice)
            if offset.clear:
                log.warning(
                    "%s: the frames' times are moved by %s (--time-offset-us 0 keeps them)", recording.path, offset
                )
                return with_offset(recorded_packets(recording), offset.offset_us)
    recording.require_frames_and_events()  # it notes clocks that are further apart than the search reaches
    return recorded_packets(recording)


def _up_to_any_damage(recording: Recording) -> Iterator[Packet]:
    with suppress(InputError):  # which the replay reports when it gets there
        yield from recording.packets()
