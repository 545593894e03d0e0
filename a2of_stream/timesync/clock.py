"""The stream's time: the sensor's, made never to go back."""

from collections import Counter
from dataclasses import replace

import numpy as np

from a2of_stream.packets import REORDER_US, Break, EventBatch, EventLoss, Frame, ImuBatch, Packet, Trigger, shift_events

CLOCK_RESET = "clock reset"
MAX_LEAD_US = 1_000_000  # a sensor that gets this far ahead of the host in one step has jumped
MAX_DRIFT = 2e-4  # between the two clocks


class StreamClock:
    """After a reset or a restart, the host's monotonic clock says how much time has passed."""

    def __init__(self) -> None:
        self.losses: Counter[str] = Counter()
        self._offset_us = 0
        self._latest_us: dict[type, int] = {}  # of frames, and of events
        self._host_lead_us: float | None = None  # the least that an arrival has been behind its time
        self._imu_us = -(1 << 62)  # of the last sample
        self._arrived_us = 0
        self._restarted = False

    def restart(self) -> None:
        """The sensor was opened again, so its next time says nothing about its last."""
        self._restarted = True

    def host_us(self, t_us: int) -> int:
        """When the host's monotonic clock showed the instant `t_us`."""
        return t_us + round(self._host_lead_us or 0)

    def push(self, packet: Packet, arrived_us: int) -> list[Packet]:
        if isinstance(packet, Trigger):
            return [] if self._restarted else [replace(packet, t_us=packet.t_us + self._offset_us)]
        if isinstance(packet, ImuBatch):
            return [] if self._restarted else self._rising_imu(packet)
        if isinstance(packet, Frame):
            marks = self._follow(Frame, packet.t_us, arrived_us, least_step_us=1)
            return [*marks, replace(packet, t_us=self._latest_us[Frame])]
        if isinstance(packet, EventBatch):
            marks = self._follow(EventBatch, packet.until_us, arrived_us, least_step_us=-REORDER_US)
            events = shift_events(packet.events, self._offset_us)
            return [*marks, EventBatch(events, self._latest_us[EventBatch], packet.host_us or arrived_us)]
        return [packet]

    def _rising_imu(self, batch: ImuBatch) -> list[Packet]:
        """The IMU may show a reset before the events do, and those samples have no place yet."""
        samples = batch.later(self._offset_us).samples
        latest_before_us = np.maximum.accumulate(np.append(self._imu_us, samples["t_us"][:-1]))
        samples = samples[samples["t_us"] > latest_before_us]
        if not len(samples):
            return []
        self._imu_us = int(samples["t_us"][-1])
        return [ImuBatch(samples)]

    def _follow(self, kind: type, sensor_us: int, arrived_us: int, least_step_us: int) -> list[Packet]:
        t_us, marks = sensor_us + self._offset_us, list[Packet]()
        latest_us = self._latest_us.get(kind)
        lead_us = float(arrived_us - t_us)
        if self._host_lead_us is not None:
            lead_us = self._host_lead_us + (arrived_us - self._arrived_us) * MAX_DRIFT
            expected_us = arrived_us - round(lead_us)
            went_back = latest_us is not None and t_us < latest_us + least_step_us
            if self._restarted or went_back or t_us > expected_us + MAX_LEAD_US:
                t_us = max(expected_us, max(self._latest_us.values()) + 1)
                self._offset_us = t_us - sensor_us
                marks = [Break(CLOCK_RESET), EventLoss()]
                self.losses["clock resets"] += not self._restarted
        self._host_lead_us, self._arrived_us, self._restarted = min(lead_us, arrived_us - t_us), arrived_us, False
        self._latest_us[kind] = t_us if latest_us is None else max(t_us, latest_us)
        return marks
