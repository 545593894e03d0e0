"""A Basler frame camera through pypylon."""

import os
from contextlib import suppress
from typing import Any, Literal

from pydantic import model_validator
from typing_extensions import Self

from a2of_stream.cameras.devices import (
    FrameCameraSettings,
    Watchdog,
    confirm,
    import_sdk,
    known_name,
    not_found,
    vendor_errors,
)
from a2of_stream.cameras.source import Source
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import FrameFormat, Packet, UntimedFrame, host_now_us

TRANSPORT_LAYERS = {"usb": "BaslerUsb", "gige": "BaslerGigE", "emulator": "BaslerCamEmu"}
# Bayer data take a third of the bandwidth of RGB.
COLOUR_FORMATS = ("BayerRG8", "BayerBG8", "BayerGR8", "BayerGB8", "RGB8", "RGB8Packed", "BGR8", "BGR8Packed")
MANUAL_CONTROLS = (  # our key, its node, the node of its automatic control, and the type that pylon takes
    ("exposure_us", "ExposureTime", "ExposureAuto", float),
    ("gain", "Gain", "GainAuto", float),
    ("gain_raw", "GainRaw", "GainAuto", int),
)
WAIT_MS = 50
INSTALL = "Install it with `pip install 'a2of-stream[basler]'`."
ADVICE = "Check its cable and udev rules with `a2of-stream doctor`; for one on Ethernet set `camera.transport` to gige."


class BaslerSettings(FrameCameraSettings):
    """`gain` is in dB. `width` and `height` take the middle of the sensor."""

    kind: Literal["basler"] = "basler"
    transport: Literal["usb", "gige", "emulator"] = "usb"
    serial: str | None = None
    exposure_line: str | None = None  # the output, such as Line2, that is active during each exposure
    gain_raw: int | None = None  # for older GigE models, whose steps have a different size in dB for each sensor

    @model_validator(mode="after")
    def _one_gain(self) -> Self:
        if self.gain is not None and self.gain_raw is not None:
            raise ValueError("gain and gain_raw both set the gain: give one")
        return self

    def open(self) -> Source:
        return Basler(self)


def discover(transports: tuple[str, ...] = ("usb", "gige")) -> list[str]:
    """The search for GigE cameras broadcasts on the local network."""
    pylon = import_sdk("pypylon.pylon", INSTALL)
    found = (_find_devices(pylon, transport)[1] for transport in transports)
    return [f"Basler {device.GetModelName()} {serial}" for devices in found for serial, device in devices.items()]


def _find_devices(pylon: Any, transport: str) -> tuple[Any, dict[str, Any]]:
    """On one transport layer alone, so that the network is searched only when the user asks for that."""
    if transport == "emulator":
        os.environ.setdefault("PYLON_CAMEMU", "1")
    with vendor_errors(InputError, "cannot search for a Basler camera", ADVICE):
        layer = pylon.TlFactory.GetInstance().CreateTl(TRANSPORT_LAYERS[transport])
        return layer, {device.GetSerialNumber(): device for device in (layer.EnumerateDevices() if layer else ())}


class Basler(Source):
    def __init__(self, settings: BaslerSettings) -> None:
        self._pylon, self._genicam = (import_sdk(f"pypylon.{module}", INSTALL) for module in ("pylon", "genicam"))
        layer, devices = _find_devices(self._pylon, settings.transport)
        serial = settings.serial or next(iter(devices), None)
        if serial not in devices:
            raise not_found("Basler camera", serial, devices, ADVICE)
        self.name = f"Basler {devices[serial].GetModelName()} {serial}"
        with vendor_errors(InputError, f"cannot open {self.name}", "Close any other program that uses it."):
            self._camera = self._pylon.InstantCamera(layer.CreateDevice(devices[serial]))
            self._camera.Open()  # which also sets it to run freely
        try:
            with vendor_errors(InputError, f"{self.name} refused a setting"):
                self._configure(settings)
        except InputError:
            self.close()
            raise

    def _configure(self, settings: BaslerSettings) -> None:
        channels = self._set_pixel_format(settings.colour)
        for key, side, offset in (("width", "Width", "OffsetX"), ("height", "Height", "OffsetY")):
            if pixels := getattr(settings, key):
                self._set(key, offset, 0)
                self._set(key, side, pixels)
                node = self._node(offset)
                node.SetValue(node.GetMax() // 2 // node.GetInc() * node.GetInc())
        self.frame_format = FrameFormat(self._node("Height").GetValue(), self._node("Width").GetValue(), channels)
        if settings.gain is not None and not self._node("Gain") and (raw := self._node("GainRaw")):
            steps = f"{raw.GetMin()} to {raw.GetMax()}"
            raise InputError(f"{self.name} has no gain in dB: set gain_raw, which takes {steps}")
        for key, name, automatic, number_type in MANUAL_CONTROLS:
            if (value := getattr(settings, key)) is not None:
                if self._node(automatic):
                    self._set(key, automatic, "Off")
                self._set(key, name, number_type(value), tolerance=0.02)
        if settings.fps:
            if self._node("AcquisitionFrameRateEnable"):
                self._set("fps", "AcquisitionFrameRateEnable", True)
            self._set("fps", "AcquisitionFrameRate", settings.fps, tolerance=0.01)
        if settings.exposure_line:
            line = known_name("exposure_line", settings.exposure_line, self._node("LineSelector").GetSymbolics())
            for name, value in (("LineSelector", line), ("LineMode", "Output"), ("LineSource", "ExposureActive")):
                self._set("exposure_line", name, value)

        # The exposure or the link can hold the camera below the rate that it has accepted.
        rate = self._node("ResultingFrameRate") or self._node("BslResultingAcquisitionFrameRate")
        if rate and settings.fps:
            confirm("fps", settings.fps, rate.GetValue(), 0.02)
        self._interval_s = 1 / rate.GetValue() if rate else 1 / (settings.fps or 1)
        exposure, automatic = self._node("ExposureTime"), self._node("ExposureAuto")
        is_fixed = exposure and (not automatic or automatic.GetValue() == "Off")
        self._exposure_us = round(exposure.GetValue()) if is_fixed else None

    def _set_pixel_format(self, colour: bool) -> int:
        """Returns the number of channels."""
        offered = self._node("PixelFormat").GetSymbolics()
        preferred = (*COLOUR_FORMATS, "Mono8") if colour else ("Mono8", *COLOUR_FORMATS)
        if (chosen := next((name for name in preferred if name in offered), None)) is None:
            raise InputError(f"{self.name} has no 8-bit pixel format, only {', '.join(offered)}")
        self._set("colour", "PixelFormat", chosen)
        in_colour = colour and chosen != "Mono8"
        self._converter = self._pylon.ImageFormatConverter()
        self._converter.OutputPixelFormat = (
            self._pylon.PixelType_RGB8packed if in_colour else self._pylon.PixelType_Mono8
        )
        return 3 if in_colour else 1

    def _node(self, name: str) -> Any:
        """None if the camera lacks it. Older GigE models add "Abs" to the names of quantities."""
        nodes = (self._camera.GetNodeMap().GetNode(spelling) for spelling in (name, f"{name}Abs"))
        return next((node for node in nodes if self._genicam.IsReadable(node)), None)

    def _set(self, key: str, name: str, value: Any, tolerance: float = 0) -> None:
        if (node := self._node(name)) is None:
            raise InputError(f"{self.name} does not support {key}: it has no {name}")
        if node.GetValue() != value:  # some cannot be written, but are right as they are
            with vendor_errors(InputError, f"the camera refused {key}"):
                node.SetValue(value)
        confirm(key, value, node.GetValue(), tolerance)

    def start(self) -> None:
        with vendor_errors(DeviceError, f"{self.name} did not start"):
            self._camera.StartGrabbing(self._pylon.GrabStrategy_OneByOne)
        self._watchdog = Watchdog(self.name, self._interval_s)

    def read(self) -> list[Packet]:
        frames: list[Packet] = []
        with vendor_errors(DeviceError, f"{self.name} failed"):
            if self._camera.IsCameraDeviceRemoved():
                raise DeviceError(f"{self.name} was unplugged")
            result = self._camera.RetrieveResult(WAIT_MS, self._pylon.TimeoutHandling_Return)
            host_us = host_now_us()
            if result.IsValid():
                if result.GrabSucceeded():  # a frame that came in part shows as a gap in the count
                    image = self._converter.Convert(result).GetArray()
                    frames.append(UntimedFrame(image, host_us, result.BlockID, self._exposure_us))
                result.Release()
        self._watchdog.check(bool(frames))
        return frames

    def close(self) -> None:
        with suppress(self._genicam.GenericException):  # it may be gone
            self._camera.DestroyDevice()
