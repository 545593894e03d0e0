"""Makes the replay of one of our own recordings repeat the live run."""

import logging
import platform
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from a2of_stream.common.settings import validate
from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibration import ALIGNED
from a2of_stream.packets import Frame, Packet
from a2of_stream.recordings import Recording

# Only these are read back, so that a recording outlives changes to the other keys.
_KEYS = (
    *("geometry", "crop", "scale", "invert_polarity", "factor", "fps"),
    *("network", "weights", "predictor_weights", "event_latency_ms", "keep_grain"),
)
_TOGETHER = ({"factor", "fps"}, {"network", "weights"})

log = logging.getLogger(__name__)


def is_ours(recording: Recording) -> bool:
    return "settings" in recording.metadata


def as_recorded(settings: Processing, recording: Recording) -> Processing:
    """`settings`, with the recorded value for each key that the user has not set."""
    if not is_ours(recording):
        return settings
    stored: dict[str, Any] = recording.metadata["settings"]
    given = settings.model_fields_set.union(*(keys for keys in _TOGETHER if keys & settings.model_fields_set))
    values = {key: stored[key] for key in _KEYS if key in stored and key not in given}
    if "geometry" not in given and not (values.get("geometry") == ALIGNED or isinstance(values.get("geometry"), dict)):
        if stored.get("events"):
            raise InputError(
                f"{recording.path} is from two cameras that were not calibrated: make a file with `a2of-stream "
                f"calibrate {recording.path}` and give it as --geometry, or give --geometry {ALIGNED}"
            )
        values["geometry"] = None
    # Paths and back ends mean something only on the machine that ran them.
    if stored.get("machine") != platform.node():
        if values.get("weights"):
            log.warning("warning: the live run used the weights %s; give them with --weights", values["weights"])
            values["network"] = values["weights"] = None
        values.pop("predictor_weights", None)
    elif "engine" not in given and isinstance(engine := stored.get("engine"), dict):
        values["engine"] = {key: engine[key] for key in ("backend", "precision", "threads", "sparse") if key in engine}
    recorded = validate(Processing, {key: value for key, value in values.items() if value is not None}, recording.path)
    return settings.model_copy(update={key: getattr(recorded, key) for key in values})


def recorded_packets(recording: Recording) -> Iterator[Packet]:
    """Any recording's packets. Frames of ours are `degraded` as they were live."""
    degraded, offset_us = recording.metadata.get("degraded", {}), recording.options.time_offset_us
    for packet in recording.packets():
        reason = degraded.get(packet.t_us - offset_us) if isinstance(packet, Frame) else None
        yield replace(packet, degraded=reason) if isinstance(packet, Frame) and reason else packet
