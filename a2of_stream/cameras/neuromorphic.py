"""A Prophesee or other event camera through neuromorphic-drivers, which pip can install."""

import dataclasses
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from a2of_stream.cameras.devices import (
    MAX_BACKLOG_US,
    HotPixelMask,
    StandaloneSensorSettings,
    Watchdog,
    import_sdk,
    known_name,
    not_found,
    vendor_errors,
)
from a2of_stream.cameras.source import Source
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import EventBatch, EventLoss, Packet, Trigger, host_now_us, make_events, no_events

USB_DEVICES = Path("/sys/bus/usb/devices")
USB_IDS = re.compile("04b4:00f[45]|152a:84[01].|31f7:000[34]|1409:8e00")  # vendor:product, as in its udev rules
WAIT_S = 0.05
LIMITER_PERIOD_US = 200
# The library cannot turn on these models' trigger inputs, nor turn off a DAVIS's frames.
OTHER_KINDS = {"INIVATION_DAVIS346": "davis", "INIVATION_DVXPLORER": "dvxplorer"}
INSTALL = "Install it with `pip install 'a2of-stream[prophesee]'`."
ADVICE = "Check its USB 3 cable, run `neuromorphic-drivers-install-udev-rules`, or try `--config simulated_rig.yaml`."


class NeuromorphicSettings(StandaloneSensorSettings):
    kind: Literal["neuromorphic"] = "neuromorphic"
    address: str | None = None  # of a camera on Ethernet

    def open(self) -> Source:
        return Neuromorphic(self)


def discover() -> list[str]:
    """This may search the local network too."""
    drivers = import_sdk("neuromorphic_drivers", INSTALL)
    return [
        f"{device.name.value} {device.serial or f'({device.error})'}"
        + (f" at {device.address}" if device.connection == drivers.Connection.ETHERNET else "")
        for device in _listed_devices(drivers)
    ]


def _listed_devices(drivers: Any) -> list[Any]:
    with vendor_errors(InputError, "cannot search for an event camera", ADVICE):
        return list(drivers.list_devices())


def _usb_devices(drivers: Any) -> list[Any]:
    """The library's search may also reach Ethernet, so it is run only if a likely camera is on USB."""
    folders = [path.parent for path in USB_DEVICES.glob("*/idVendor")]
    ids = (":".join((folder / name).read_text().strip() for name in ("idVendor", "idProduct")) for folder in folders)
    if not any(map(USB_IDS.match, ids)):
        return []
    return [device for device in _listed_devices(drivers) if device.connection != drivers.Connection.ETHERNET]


def _choose_serial(drivers: Any, wanted: str | None) -> str:
    devices = _usb_devices(drivers)
    candidates = [device for device in devices if device.serial and wanted in (None, device.serial)]
    if chosen := next((device for device in candidates if device.name.name not in OTHER_KINDS), None):
        return str(chosen.serial)
    if locked := next((device for device in devices if device.error and device.name.name not in OTHER_KINDS), None):
        raise InputError(f"cannot open {locked.name.value}: {locked.error}\n{ADVICE}")
    if candidates:
        model = candidates[0].name
        raise InputError(f"the event camera is an {model.value}: set `events.kind` to {OTHER_KINDS[model.name]}")
    raise not_found("event camera", wanted, [device.serial for device in devices if device.serial], ADVICE)


class Neuromorphic(Source):
    def __init__(self, settings: NeuromorphicSettings) -> None:
        self._drivers = import_sdk("neuromorphic_drivers", INSTALL)
        self._address = settings.address
        self._serial = None if settings.address else _choose_serial(self._drivers, settings.serial)
        self._device = self._open(configuration=None)
        try:
            with vendor_errors(InputError, "the event camera refused a setting"):
                self._configure(settings)
        except InputError:
            self.close()
            raise
        self._gives_triggers = settings.trigger_input is not False
        self._dropped_packets = 0
        self._until_us = -1

    def _open(self, configuration: Any) -> Any:
        with vendor_errors(InputError, f"cannot open event camera {self._serial or self._address}", ADVICE):
            return self._drivers.open(
                configuration=configuration, serial=self._serial, address=self._address, iterator_timeout=WAIT_S
            )

    def _configure(self, settings: NeuromorphicSettings) -> None:
        name, serial, size = self._device.name(), self._device.serial(), self._device.properties()
        if settings.serial not in (None, serial):
            raise not_found("event camera", settings.serial, [serial], ADVICE)
        self.name = settings.with_rate_limit(f"{name.value} {serial}")
        self.sensor_size = size.height, size.width
        self._mask = HotPixelMask(settings.hot_pixels, self.sensor_size)
        model = getattr(self._drivers, name.name.lower())
        configuration = self._configuration(model, settings)
        # Only an open device tells its bounds, and only opening writes every setting.
        if configuration != model.Configuration():
            self.close()
            self._device = self._open(configuration)

    def _configuration(self, model: Any, settings: NeuromorphicSettings) -> Any:
        """The library cannot read settings back, so they are held against the device's own bounds."""
        configuration = model.Configuration()
        for name, value in settings.biases.items():
            bounds = self._device.biases_bounds()
            names = [field.name for field in dataclasses.fields(bounds)]
            bias = known_name("biases", name.lower().removeprefix("bias_"), names)
            least, most = getattr(bounds, bias).minimum, getattr(bounds, bias).maximum
            if not least <= value <= most:
                raise InputError(f"the camera refused biases.{name}: {value}; it takes {least} to {most}")
            setattr(configuration.biases, bias, value)
        if settings.max_events_per_s:
            if not hasattr(configuration, "rate_limiter"):
                raise InputError(f"{self.name} does not support max_events_per_s")
            per_period = settings.max_events_per_s * LIMITER_PERIOD_US // 1_000_000
            configuration.rate_limiter = model.RateLimiter(LIMITER_PERIOD_US, per_period)
        if hasattr(configuration, "enable_external_trigger"):
            configuration.enable_external_trigger = settings.trigger_input is not False
        return configuration

    def discard(self) -> None:
        """Left unread, the library's ring overflows, and after a gap of 8.4 s its decoder loses the time."""
        with vendor_errors(DeviceError, f"{self.name} failed"):
            self._device.clear_backlog(0)

    def start(self) -> None:
        self.discard()
        self._watchdog = Watchdog(self.name)

    def read(self) -> list[Packet]:
        with vendor_errors(DeviceError, f"{self.name} failed"):
            status, packet = next(self._device)
        ring = status.ring  # None after a time-out
        self._watchdog.check(ring is not None and ring.current_t > self._until_us)
        if ring is None:
            return []
        self._until_us = max(self._until_us, ring.current_t)
        packets = self._triggers(packet.trigger_events)
        if ring.dropped_packets not in (0, self._dropped_packets):
            packets.append(EventLoss())
        self._dropped_packets = ring.dropped_packets
        packets += self._batches(packet)
        if status.delay() * 1e6 > MAX_BACKLOG_US:
            self.discard()
            packets.append(EventLoss())
        return packets

    def _batches(self, packet: Any) -> list[Packet]:
        """With a loss wherever the library's ring overflowed."""
        raw, overflows = packet.polarity_events, packet.polarity_events_overflow_indices
        events = no_events() if raw is None else make_events(raw["t"], raw["x"], raw["y"], raw["on"])
        ends = [0, *([] if overflows is None else overflows.tolist())]
        packets: list[Packet] = []
        for start, end in pairwise(ends):
            if start < end:
                packets.append(EventBatch(self._mask(events[start:end]), int(events["t_us"][start:end].max())))
            packets.append(EventLoss())
        events = self._mask(events[ends[-1] :])
        return [*packets, EventBatch(events, int(events["t_us"].max(initial=self._until_us)), host_now_us())]

    def _triggers(self, edges: Any) -> list[Packet]:
        if edges is None or not self._gives_triggers:
            return []
        return list(map(Trigger, edges["t"].tolist(), edges["rising"].tolist()))

    def close(self) -> None:
        with suppress(RuntimeError):  # it may be gone
            self._device.close()
