"""Moves single events to the output's pixels, for consumers that take events and not tensors."""

import numpy as np

from a2of_stream.packets import EventMap, Events, select_events, within

_NOWHERE = 0xFFFF  # as both x and y


class EventMover:
    """Each event goes to the pixel nearest to it, and those outside the output are left out."""

    def __init__(self, event_map: EventMap) -> None:
        to_output, to_sensor, self._inverted = event_map
        pixels = np.where(within(to_output, to_sensor.shape)[..., None], np.floor(to_output + 0.5), _NOWHERE)
        # A last row and column take the events that a faulty sensor places off its own grid.
        pixels = np.pad(pixels, [(0, 1), (0, 1), (0, 0)], constant_values=_NOWHERE)
        self._table = pixels.astype("<u2").view("<u4")[..., 0]  # x and y in one look-up

    def __call__(self, events: Events) -> Events:
        rows, columns = self._table.shape
        index = np.minimum(events["y"], rows - 1).astype(np.intp) * columns + np.minimum(events["x"], columns - 1)
        addresses = self._table.take(index)
        seen = addresses != (_NOWHERE << 16 | _NOWHERE)
        moved = select_events(events, seen)
        moved["x"], moved["y"] = addresses[seen].view("<u2").reshape(-1, 2).T
        if self._inverted:
            moved["on"] = ~moved["on"]
        return moved
