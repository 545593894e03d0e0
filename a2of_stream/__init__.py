"""A live high-speed camera made from an ordinary camera and an event camera."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from a2of_stream.errors import InputError, ProductError
    from a2of_stream.interpolator import Interpolator
    from a2of_stream.records import Frame, make_events
    from a2of_stream.sources.recordings import open_recording
    from a2of_stream.stream.subscriber import Subscriber

__version__ = "0.1.0"
__all__ = ["Frame", "InputError", "Interpolator", "ProductError", "Subscriber", "make_events", "open_recording"]

# Imported on first use, so that a subscriber never loads torch.
_HOMES = {
    "Frame": "records",
    "InputError": "errors",
    "Interpolator": "interpolator",
    "ProductError": "errors",
    "Subscriber": "stream.subscriber",
    "make_events": "records",
    "open_recording": "sources.recordings",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
