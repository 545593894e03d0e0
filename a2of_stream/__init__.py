"""A live high-speed camera made from an ordinary camera and an event camera."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from a2of_stream.api.interpolator import Interpolator
    from a2of_stream.api.predictor import Predictor
    from a2of_stream.errors import InputError, ProductError
    from a2of_stream.packets import Frame, make_events
    from a2of_stream.recordings import open_recording
    from a2of_stream.transport.subscriber import Subscriber

__version__ = "0.1.0"
__all__ = [
    "Frame",
    "InputError",
    "Interpolator",
    "Predictor",
    "ProductError",
    "Subscriber",
    "make_events",
    "open_recording",
]

# Imported on first use, so that a subscriber never loads torch.
_HOMES = {
    "Frame": "packets",
    "InputError": "errors",
    "Interpolator": "api.interpolator",
    "Predictor": "api.predictor",
    "ProductError": "errors",
    "Subscriber": "transport.subscriber",
    "make_events": "packets",
    "open_recording": "recordings",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
