"""What iniVation's cameras have in common in dv-processing: events, trigger edges, and an IMU that also keeps time."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from pydantic import Field

from a2of_stream.cameras.devices import EventSensorSettings, HotPixelMask, Watchdog, confirm, not_found, vendor_errors
from a2of_stream.cameras.source import BATCH_US, Source
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import (
    EventBatch,
    Events,
    Frame,
    ImuBatch,
    Packet,
    Trigger,
    host_now_us,
    join_events,
    make_events,
    make_imu_from_g,
)

MODELS = ("DAVIS", "DVXplorer")  # classes in dv.io.camera
RESET_US = 200_000  # time that falls back by more than this has been reset
MICROSECOND = timedelta(microseconds=1)
ADVICE = "Check its USB cable and udev rules with `a2of-stream doctor`, or try `--config simulator.yaml`."


class InivationSettings(EventSensorSettings):
    noise_filter_us: int | None = Field(default=None, gt=0, le=1_000_000)  # drops events with no neighbour this recent


def discover() -> list[str]:
    import dv_processing as dv

    return [f"{model} {serial}" for model in MODELS for serial in _find_devices(dv, model)]


def _find_devices(dv: Any, model: str) -> dict[str, Any]:
    with vendor_errors(InputError, f"cannot search for a {model} camera", ADVICE):
        return {device.serialNumber: device for device in getattr(dv.io.camera, model).findDevices()}


class InivationCamera(Source):
    def __init__(self, model: str, settings: InivationSettings, trigger_input: bool) -> None:
        import dv_processing as dv

        self._dv, self._noise_filter_us = dv, settings.noise_filter_us
        devices = _find_devices(dv, model)
        serial = settings.serial or next(iter(devices), None)
        if serial not in devices:
            raise not_found(f"{model} camera", serial, devices, ADVICE)
        with vendor_errors(InputError, f"cannot open {model} {serial}", "Close any other program that uses it."):
            self._camera = getattr(dv.io.camera, model)(devices[serial])
        try:
            with vendor_errors(InputError, f"{model} {serial} refused a setting"):
                self.name = self._camera.getCameraName()
                self._camera.setEventsRunning(False)
                self._camera.setTimeInterval(BATCH_US * MICROSECOND)
                width, height = self._camera.getEventResolution()
                self.sensor_size = (height, width)
                self._mask = HotPixelMask(settings.hot_pixels, self.sensor_size)
                if trigger_input:
                    self._enable_trigger_input()
                self._configure()
        except InputError:
            self.close()
            raise

    @abstractmethod
    def _configure(self) -> None:
        """Write the settings that are the model's own."""

    def _enable_trigger_input(self) -> None:
        camera = self._camera
        camera.setDetectorRisingEdges(True)
        camera.setDetectorFallingEdges(True)
        camera.setDetectorRunning(True)
        for state in (camera.getDetectorRisingEdges(), camera.getDetectorFallingEdges(), camera.isDetectorRunning()):
            confirm("trigger_input", True, state)

    def start(self) -> None:
        camera = self._camera
        with vendor_errors(DeviceError, f"{self.name} did not start"):
            for stale in (camera.getNextEventBatch, camera.getNextImuBatch, camera.getNextTriggerBatch):
                list(drain(stale))
            frame_period_s = self._start_frames()
            camera.setEventsRunning(True)
        self._watchdog = Watchdog(self.name, frame_period_s)
        self._until_us = 0
        self._noise_filter = self._new_noise_filter()

    def _start_frames(self) -> float:
        """Returns the frame period in seconds, or 0 if the source gives no frames."""
        return 0

    def _read_frames(self) -> list[Frame]:
        return []

    def _new_noise_filter(self) -> Any:
        if self._noise_filter_us is None:
            return None
        size = self._camera.getEventResolution()
        return self._dv.noise.BackgroundActivityNoiseFilter(size, self._noise_filter_us * MICROSECOND)

    def read(self) -> list[Packet]:
        with vendor_errors(DeviceError, f"{self.name} failed"):
            packets = self._read()
            if not packets and not self._camera.isRunning():
                raise DeviceError(f"{self.name} was unplugged")
        self._watchdog.check(bool(packets))
        return packets

    def _read(self) -> list[Packet]:
        camera, kinds = self._camera, self._dv.TriggerType
        # Events come last: whatever the other streams show has then had its events handed over.
        frames = self._read_frames()
        readings = [reading for batch in drain(camera.getNextImuBatch) for reading in batch]
        signals = [signal for batch in drain(camera.getNextTriggerBatch) for signal in batch]
        stores = [store for store in drain(camera.getNextEventBatch) if not store.isEmpty()]

        # A still scene gives no events, but the IMU and the frames show how far the clock has got.
        reached_us = [last.timestamp - BATCH_US for last in readings[-1:]] + [frame.t_us for frame in frames[-1:]]
        reached_us += [store.getHighestTime() for store in stores[-1:]]
        if not reached_us and not signals:
            return []
        packets: list[Packet] = [
            Trigger(signal.timestamp, signal.type == kinds.EXTERNAL_SIGNAL_RISING_EDGE)
            for signal in signals
            if signal.type in (kinds.EXTERNAL_SIGNAL_RISING_EDGE, kinds.EXTERNAL_SIGNAL_FALLING_EDGE)
        ]
        parts: list[Events] = []
        for store in stores:
            if store.getLowestTime() < self._until_us - RESET_US:
                parts.clear()  # a batch holds the times of one clock
                self._until_us, self._noise_filter = 0, self._new_noise_filter()
            self._until_us = max(self._until_us, store.getHighestTime())
            parts.append(self._events(store))
        if reached_us:
            was_reset = not stores and readings and max(reached_us) < self._until_us - RESET_US
            self._until_us = max(reached_us) if was_reset else max(self._until_us, *reached_us)
            packets.append(EventBatch(self._mask(join_events(parts)), self._until_us, host_now_us()))
        # After the events, which tell of a reset. Readings from before it would seem to lie in the future.
        if readings := [reading for reading in readings if reading.timestamp < self._until_us + RESET_US]:
            packets.append(_imu_batch(readings))
        return [*packets, *frames]

    def _events(self, store: Any) -> Events:
        if self._noise_filter is not None:
            self._noise_filter.accept(store)
            store = self._noise_filter.generateEvents()
        events = store.numpy()
        return make_events(events["timestamp"], events["x"], events["y"], events["polarity"])

    def close(self) -> None:
        self._camera = None  # the library has no close(): it lets go of the device when the object dies


def _imu_batch(readings: list[Any]) -> ImuBatch:
    acceleration_g = [(one.accelerometerX, one.accelerometerY, one.accelerometerZ) for one in readings]
    angular_velocity_deg_s = [(one.gyroscopeX, one.gyroscopeY, one.gyroscopeZ) for one in readings]
    return ImuBatch(make_imu_from_g([one.timestamp for one in readings], acceleration_g, angular_velocity_deg_s))


def drain(take_next: Callable[[], Any]) -> Iterator[Any]:
    # An empty EventStore is falsy, and the library's types cannot be compared with None.
    while (item := take_next()) is not None:
        yield item
