"""An iniVation DAVIS through dv-processing: frames and events from one chip, on one clock."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from a2of_stream.errors import DeviceError, InputError
from a2of_stream.records import (
    EventBatch,
    Events,
    Frame,
    FrameFormat,
    Packet,
    Trigger,
    host_now_us,
    join_events,
    make_events,
)
from a2of_stream.sources.devices import (
    EventSensorSettings,
    HotPixelMask,
    Watchdog,
    check_exposure_fits,
    confirm,
    known_name,
    not_found,
    vendor_errors,
)
from a2of_stream.sources.source import Source

BATCH_US = 2000  # how often the driver hands events over; its default of 10 ms would add to the delay
RESET_US = 200_000  # time that falls back by more than this has been reset
MICROSECOND = timedelta(microseconds=1)
ADVICE = "Check its USB cable and udev rules with `a2of-stream doctor`, or try `--config simulator.yaml`."

Bias = tuple[Annotated[int, Field(ge=0, le=7)], Annotated[int, Field(ge=0, le=255)]]


class DavisSettings(EventSensorSettings):
    kind: Literal["davis"] = "davis"
    exposure_us: int | None = Field(default=None, gt=0, le=8_000_000)  # automatic if it is not given
    fps: float | None = Field(default=None, ge=0.125, le=1000)
    colour: bool = True  # false asks a colour model for grey frames
    biases: dict[str, Bias] = Field(default={})  # name: [coarse, fine]
    noise_filter_us: int | None = Field(default=None, gt=0, le=1_000_000)  # drops events with no neighbour this recent

    @model_validator(mode="after")
    def _exposure_fits(self) -> "DavisSettings":
        check_exposure_fits(self.exposure_us, self.fps)
        return self

    def open(self) -> Source:
        return Davis(self)


def discover() -> list[str]:
    import dv_processing as dv

    return [f"DAVIS {device.serialNumber}" for device in _find_devices(dv)]


def _find_devices(dv: Any) -> list[Any]:
    with vendor_errors(InputError, "cannot search for a DAVIS camera", ADVICE):
        return list(dv.io.camera.DAVIS.findDevices())


class Davis(Source):
    frame_format: FrameFormat

    def __init__(self, settings: DavisSettings) -> None:
        import dv_processing as dv

        self._dv, self._settings = dv, settings
        devices = {device.serialNumber: device for device in _find_devices(dv)}
        serial = settings.serial or next(iter(devices), None)
        if serial not in devices:
            raise not_found("DAVIS camera", serial, devices, ADVICE)
        with vendor_errors(InputError, f"cannot open DAVIS {serial}", "Close any other program that uses it."):
            self._camera = dv.io.camera.DAVIS(devices[serial])
        try:
            with vendor_errors(InputError, f"DAVIS {serial} refused a setting"):
                self._configure()
        except InputError:
            self.close()
            raise

    def _configure(self) -> None:
        camera, settings = self._camera, self._settings
        self.name = camera.getCameraName()
        self._set_running(False)
        camera.setTimeInterval(BATCH_US * MICROSECOND)
        camera.setAutoExposure(settings.exposure_us is None)
        confirm("automatic exposure", settings.exposure_us is None, camera.getAutoExposure())
        if settings.exposure_us:
            camera.setExposureDuration(settings.exposure_us * MICROSECOND)
            confirm("exposure_us", settings.exposure_us, camera.getExposureDuration() // MICROSECOND, 0.02)
        if settings.fps:
            camera.setFrameInterval(timedelta(seconds=1 / settings.fps))
            confirm("fps", settings.fps, 1e6 / max(camera.getFrameInterval() // MICROSECOND, 1), 0.01)
        self._set_biases()
        width, height = camera.getFrameResolution()
        self.frame_format = FrameFormat(height, width, self._set_colour())
        width, height = camera.getEventResolution()
        self.sensor_size = (height, width)
        self._mask = HotPixelMask(settings.hot_pixels, self.sensor_size)

    def _set_biases(self) -> None:
        model = self._camera.getSensorModel().name
        family = "Davis240" if model.startswith("DAVIS240") else "CDavis" if model == "CDAVIS" else "Davis346"
        biases = getattr(self._dv.io.camera.DAVIS, f"{family}BiasCF").__members__
        for name, value in self._settings.biases.items():
            bias = biases[known_name("biases", name, biases)]
            getattr(self._camera, f"set{family}BiasCoarseFine")(bias, *value)
            confirm(f"biases.{name}", list(value), list(getattr(self._camera, f"get{family}BiasCoarseFine")(bias)))

    def _set_colour(self) -> int:
        """Returns the number of channels."""
        if self._camera.getPixelArrangementFrames() == self._dv.PixelArrangement.MONO:
            return 1
        modes = self._dv.io.camera.DAVIS.ColorMode
        mode = modes.DEFAULT if self._settings.colour else modes.GRAYSCALE
        self._camera.setColorMode(mode)
        confirm("the colour mode", mode.name, self._camera.getColorMode().name)
        return 3 if self._settings.colour else 1

    def _set_running(self, running: bool) -> None:
        self._camera.setEventsRunning(running)
        self._camera.setFramesRunning(running)

    def start(self) -> None:
        camera = self._camera
        with vendor_errors(DeviceError, f"{self.name} did not start"):
            for stale in (camera.getNextEventBatch, camera.getNextFrame, camera.getNextImuBatch):
                list(_drain(stale))
            list(_drain(camera.getNextTriggerBatch))
            self._set_running(True)
            self._watchdog = Watchdog(self.name, camera.getFrameInterval().total_seconds())
        self._until_us = 0
        self._noise_filter = self._new_noise_filter()

    def _new_noise_filter(self) -> Any:
        if window_us := self._settings.noise_filter_us:
            size = self._camera.getEventResolution()
            return self._dv.noise.BackgroundActivityNoiseFilter(size, window_us * MICROSECOND)
        return None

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
        frames = [self._frame(frame) for frame in _drain(camera.getNextFrame)]
        marks = [batch[len(batch) - 1] for batch in _drain(camera.getNextImuBatch) if len(batch)]
        signals = [signal for batch in _drain(camera.getNextTriggerBatch) for signal in batch]
        stores = [store for store in _drain(camera.getNextEventBatch) if not store.isEmpty()]

        # A still scene gives no events, but the IMU and the frames show how far the clock has got.
        reached_us = [mark.timestamp - BATCH_US for mark in marks[-1:]] + [frame.t_us for frame in frames[-1:]]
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
            was_reset = not stores and marks and max(reached_us) < self._until_us - RESET_US
            self._until_us = max(reached_us) if was_reset else max(self._until_us, *reached_us)
            packets.append(EventBatch(self._mask(join_events(parts)), self._until_us, host_now_us()))
        return [*packets, *frames]

    def _events(self, store: Any) -> Events:
        if self._noise_filter is not None:
            self._noise_filter.accept(store)
            store = self._noise_filter.generateEvents()
        events = store.numpy()
        return make_events(events["timestamp"], events["x"], events["y"], events["polarity"])

    def _frame(self, frame: Any) -> Frame:
        image = frame.image
        if image.shape != self.frame_format.shape:
            raise DeviceError(f"{self.name} sent a {FrameFormat.of(image)} frame in place of {self.frame_format}")
        image = np.array(image[..., ::-1] if image.ndim == 3 else image, order="C")
        return Frame(image, frame.timestamp + frame.exposure // MICROSECOND // 2)

    def close(self) -> None:
        self._camera = None  # the library has no close(): it lets go of the device when the object dies


def _drain(take_next: Callable[[], Any]) -> Iterator[Any]:
    # An empty EventStore is falsy, and the library's types cannot be compared with None.
    while (item := take_next()) is not None:
        yield item
