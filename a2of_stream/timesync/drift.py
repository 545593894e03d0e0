"""Decides, as a recording is read, by how much its frames' times are moved."""

from a2of_stream.packets import Frame, Packet
from a2of_stream.timesync.matching import OnSensor
from a2of_stream.timesync.offset import REACH_INTERVALS, USABLE_ERROR, Offset
from a2of_stream.timesync.offset_filter import State
from a2of_stream.timesync.tracker import OffsetTracker, either_way

# How far the offset must have changed since the start before it is followed, in frame periods. Times that were not
# moved need more than a clear offset: of many measurements, one would find a sensor's own latency clear.
MIN_CHANGE_IF_MOVED, MIN_CHANGE, MIN_CHANGE_AFTER_STILL_START = 0.04, 0.1, 0.2
MAX_SLEW = 0.25  # of the time between two frames, so that the times keep rising


class DriftFollower:
    """Starts from what `find_offset` has found, and takes its `on_sensor` and `stride`."""

    def __init__(self, start: Offset | None, on_sensor: OnSensor | None = None, stride: int = 1) -> None:
        self.offset_us = start.offset_us if start and start.clear else 0  # as added to the latest frame
        self.following = False  # until then `offset_us` stays as it is
        self._start = start if start and start.within(USABLE_ERROR) else None
        self.track = OffsetTracker(either_way(REACH_INTERVALS), on_sensor, stride, start=self._start, drifts=True)
        self._last_us = 0

    def see(self, packet: Packet) -> int:
        """Returns `offset_us`."""
        self.track.see(packet)
        if isinstance(packet, Frame):
            self.following = self.following or self._has_changed()
            if self.following:
                most_us = int(MAX_SLEW * (packet.t_us - self._last_us))
                self.offset_us += min(max(self.track.offset_us(packet.t_us) - self.offset_us, -most_us), most_us)
            self._last_us = packet.t_us
        return self.offset_us

    def _has_changed(self) -> bool:
        estimate = self.track.estimate
        if estimate is None or self.track.state is not State.TRACKING:
            return False
        change = abs(estimate.offset_us - (self._start.offset_us if self._start else 0)) / estimate.interval_us
        if self.offset_us:
            return change > MIN_CHANGE_IF_MOVED
        return estimate.clear and change > (MIN_CHANGE if self._start else MIN_CHANGE_AFTER_STILL_START)
