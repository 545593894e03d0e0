"""A Prophesee event camera through the HAL of OpenEB or the Metavision SDK."""

import ctypes
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from a2of_stream.cameras.devices import (
    MAX_BACKLOG_US,
    HotPixelMask,
    StandaloneSensorSettings,
    Watchdog,
    confirm,
    import_sdk,
    known_name,
    not_found,
    vendor_errors,
)
from a2of_stream.cameras.source import Source
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import EVENT_DTYPE, EventBatch, EventLoss, Events, Packet, Trigger, host_now_us

PIXEL_AND_POLARITY_BITS = (1 << 33) - 1  # of an EventCD's first word; its padding is not cleared
READ_US = 5000  # a read that has fallen behind hands over what it has after this long
INSTALL = "Install OpenEB and make the venv with --system-site-packages, or set `events.kind` to neuromorphic."
ADVICE = "Check its USB 3 cable and udev rules with `a2of-stream doctor`, or try `--config simulated_rig.yaml`."


class MetavisionSettings(StandaloneSensorSettings):
    kind: Literal["metavision"] = "metavision"

    def open(self) -> Source:
        return Metavision(self)


def discover() -> list[str]:
    return [f"Prophesee {serial}" for serial in _serials(import_sdk("metavision_hal", INSTALL))]


def _serials(hal: Any) -> list[str]:
    """Each is "integrator:plugin:serial"."""
    with vendor_errors(InputError, "cannot search for a Prophesee camera", ADVICE):
        return list(hal.DeviceDiscovery.list())


def _from_event_cd(theirs: NDArray[np.int64]) -> Events:
    """An EventCD has the same two 64-bit words as our event, in the other order."""
    ours = np.empty_like(theirs)
    ours[0::2] = theirs[1::2]
    np.bitwise_and(theirs[0::2], PIXEL_AND_POLARITY_BITS, out=ours[1::2])
    return ours.view(EVENT_DTYPE)


class Metavision(Source):
    def __init__(self, settings: MetavisionSettings) -> None:
        hal = import_sdk("metavision_hal", INSTALL)
        serials = _serials(hal)
        serial = next((one for one in serials if settings.serial in (None, one, one.rpartition(":")[2])), None)
        if serial is None:
            raise not_found("Prophesee camera", settings.serial, serials, ADVICE)
        self.name = settings.with_rate_limit(f"Prophesee {serial}")
        with vendor_errors(InputError, f"cannot open {self.name}", "Close any other program that uses it."):
            self._device = hal.DeviceDiscovery.open(serial)
            if self._device is None:
                raise RuntimeError("it is in use, or has gone")
        self._words = np.empty(0, np.int64)  # room for the EventCD records of one buffer
        self._word_count = 0
        self._triggers: list[Packet] = []
        self._caught_up_lead_us: int | None = None  # host − sensor time, when the library's queue was last empty
        with vendor_errors(InputError, f"{self.name} refused a setting"):
            geometry = self._facility("geometry", "its size")
            self.sensor_size = geometry.get_height(), geometry.get_width()
            self._mask = HotPixelMask(settings.hot_pixels, self.sensor_size)
            self._set_biases(settings.biases)
            self._limit_rate(settings.max_events_per_s)
            if settings.trigger_input is not False:
                self._enable_triggers(hal.I_TriggerIn.Channel.MAIN, required=bool(settings.trigger_input))
            self._stream = self._facility("events_stream", "events")
            self._decoder = self._facility("events_stream_decoder", "events")
            self._facility("event_cd_decoder", "events").add_event_buffer_nocopy_callback(self._take_events)

    def _facility(self, name: str, purpose: str) -> Any:
        if (facility := getattr(self._device, f"get_i_{name}")()) is None:
            raise InputError(f"{self.name} does not support {purpose}")
        return facility

    def _set_biases(self, wanted: dict[str, int]) -> None:
        for name, value in wanted.items():
            biases = self._facility("ll_biases", "biases")
            bias = known_name("biases", f"bias_{name.lower().removeprefix('bias_')}", biases.get_all_biases())
            biases.set(bias, value)
            confirm(f"biases.{name}", value, biases.get(bias))

    def _limit_rate(self, events_per_s: int | None) -> None:
        if events_per_s:
            limiter = self._facility("erc_module", "max_events_per_s")
            limiter.set_cd_event_rate(events_per_s)
            limiter.enable(True)
            confirm("max_events_per_s", events_per_s, limiter.get_cd_event_rate() if limiter.is_enabled() else 0, 0.05)
        elif (limiter := self._device.get_i_erc_module()) is not None and limiter.is_enabled():
            limiter.enable(False)

    def _enable_triggers(self, channel: Any, required: bool) -> None:
        trigger_in, decoder = self._device.get_i_trigger_in(), self._device.get_i_event_ext_trigger_decoder()
        if trigger_in is not None and decoder is not None and trigger_in.enable(channel):
            decoder.add_event_buffer_callback(self._take_triggers)
        elif required:
            raise InputError(f"{self.name} does not support trigger_input")

    def _take_events(self, events: Any) -> None:
        """Called for every 320 events, so it only copies."""
        words = events.view(np.int64)
        end = self._word_count + len(words)
        if end > len(self._words):
            self._words = np.resize(self._words, 2 * end)
        self._words[self._word_count : end] = words
        self._word_count = end

    def _take_triggers(self, borrowed: Any) -> None:
        # Under NumPy 2, pybind11 2.11 gives all records a stride of 16 bytes. That suits events, but these have 24.
        edges = np.frombuffer(ctypes.string_at(borrowed.ctypes.data, borrowed.nbytes), borrowed.dtype)
        self._triggers += map(Trigger, edges["t"].tolist(), (edges["p"] > 0).tolist())

    def start(self) -> None:
        with vendor_errors(DeviceError, f"{self.name} did not start"):
            self._stream.start()
        self._watchdog = Watchdog(self.name)

    def read(self) -> list[Packet]:
        packets: list[Packet] = []
        end_us = host_now_us() + READ_US
        with vendor_errors(DeviceError, f"{self.name} failed"):
            while (state := self._stream.poll_buffer()) > 0 and host_now_us() < end_us:
                packets += self._decode(self._stream.get_latest_raw_data())
            if state < 0 and not packets:
                raise DeviceError(f"{self.name} was unplugged")
            if packets and self._backlog_us(caught_up=state <= 0) > MAX_BACKLOG_US:
                self._skip_backlog()
                packets.append(EventLoss())
        self._watchdog.check(bool(packets))
        return packets

    def _decode(self, buffer: Any) -> list[Packet]:
        self._decoder.decode(buffer)
        events = self._mask(_from_event_cd(self._words[: self._word_count]))
        self._word_count = 0
        triggers, self._triggers = self._triggers, []
        until_us = self._decoder.get_last_timestamp()
        if until_us < 0:  # the stream has not told the time yet
            return []
        return [*triggers, EventBatch(events, int(events["t_us"].max(initial=until_us)), host_now_us())]

    def _backlog_us(self, caught_up: bool) -> int:
        """The library's queue has no bound and does not tell its length, so the two clocks must."""
        lead_us = host_now_us() - int(self._decoder.get_last_timestamp())
        if caught_up or self._caught_up_lead_us is None:
            self._caught_up_lead_us = lead_us
        return lead_us - self._caught_up_lead_us

    def _skip_backlog(self) -> None:
        newest = self._stream.get_latest_raw_data()
        while self._stream.poll_buffer() > 0:
            newest = self._stream.get_latest_raw_data()
        self._decode(newest)  # only to find the time again: the first events after a gap have a stale one
        self._caught_up_lead_us = None

    def close(self) -> None:
        with suppress(Exception):  # it may be gone
            self._stream.stop()
        self._device = self._stream = self._decoder = None
