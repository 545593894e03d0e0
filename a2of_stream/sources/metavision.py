"""A Prophesee event camera through the HAL of OpenEB or the Metavision SDK."""

from contextlib import suppress
from typing import Any, Literal

from a2of_stream.errors import DeviceError, InputError
from a2of_stream.records import EventBatch, Events, Packet, Trigger, host_now_us, join_events, make_events
from a2of_stream.sources.devices import (
    HotPixelMask,
    StandaloneSensorSettings,
    Watchdog,
    confirm,
    import_sdk,
    known_name,
    not_found,
    vendor_errors,
)
from a2of_stream.sources.source import Source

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
        self._parts: list[Events] = []
        self._triggers: list[Packet] = []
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
            self._facility("event_cd_decoder", "events").add_event_buffer_callback(self._take_events)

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
            confirm("max_events_per_s", events_per_s, limiter.get_cd_event_rate() * limiter.is_enabled(), 0.05)

    def _enable_triggers(self, channel: Any, required: bool) -> None:
        trigger_in, decoder = self._device.get_i_trigger_in(), self._device.get_i_event_ext_trigger_decoder()
        if trigger_in is not None and decoder is not None and trigger_in.enable(channel):
            decoder.add_event_buffer_callback(self._take_triggers)
        elif required:
            raise InputError(f"{self.name} does not support trigger_input")

    def _take_events(self, events: Any) -> None:
        self._parts.append(make_events(events["t"], events["x"], events["y"], events["p"]))

    def _take_triggers(self, edges: Any) -> None:
        self._triggers += [Trigger(t_us, bool(level)) for t_us, level in zip(edges["t"].tolist(), edges["p"])]

    def start(self) -> None:
        with vendor_errors(DeviceError, f"{self.name} did not start"):
            self._stream.start()
        self._watchdog = Watchdog(self.name)

    def read(self) -> list[Packet]:
        decoded, end_us = False, host_now_us() + READ_US
        with vendor_errors(DeviceError, f"{self.name} failed"):
            while host_now_us() < end_us and (state := self._stream.poll_buffer()):
                if state < 0:
                    if decoded:
                        break
                    raise DeviceError(f"{self.name} was unplugged")
                self._decoder.decode(self._stream.get_latest_raw_data())
                decoded = True
            until_us = self._decoder.get_last_timestamp()
        self._watchdog.check(decoded)
        if not decoded or until_us < 0:  # the stream has not told the time yet
            return []
        events = self._mask(self._parts[0] if len(self._parts) == 1 else join_events(self._parts))
        packets, self._parts, self._triggers = self._triggers, [], []
        return [*packets, EventBatch(events, int(events["t_us"].max(initial=until_us)), host_now_us())]

    def close(self) -> None:
        with suppress(Exception):  # it may be gone
            self._stream.stop()
        self._device = self._stream = self._decoder = None
