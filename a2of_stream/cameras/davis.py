"""An iniVation DAVIS through dv-processing: frames and events from one chip, on one clock, or its events alone."""

from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator
from typing_extensions import Self

from a2of_stream.cameras.devices import check_exposure_fits, confirm, known_name
from a2of_stream.cameras.inivation import MICROSECOND, InivationCamera, InivationSettings, drain
from a2of_stream.cameras.source import Source
from a2of_stream.errors import DeviceError
from a2of_stream.packets import Frame, FrameFormat

Bias = tuple[Annotated[int, Field(ge=0, le=7)], Annotated[int, Field(ge=0, le=255)]]


class _ChipSettings(InivationSettings):
    biases: dict[str, Bias] = Field(default={})  # name: [coarse, fine]


class DavisSensorSettings(_ChipSettings):
    """Of a DAVIS that is paired with a frame camera."""

    kind: Literal["davis"] = "davis"
    trigger_input: bool = True

    def open(self) -> Source:
        return DavisSensor(self, self.trigger_input)


class DavisSettings(_ChipSettings):
    kind: Literal["davis"] = "davis"
    exposure_us: int | None = Field(default=None, gt=0, le=8_000_000)  # automatic if it is not given
    fps: float | None = Field(default=None, ge=0.125, le=1000)
    colour: bool = True  # false asks a colour model for grey frames

    @model_validator(mode="after")
    def _exposure_fits(self) -> Self:
        check_exposure_fits(self.exposure_us, self.fps)
        return self

    def open(self) -> Source:
        return Davis(self)


class DavisSensor(InivationCamera):
    """Its frames stay off, since reading one out fires false events."""

    def __init__(self, settings: _ChipSettings, trigger_input: bool) -> None:
        self._biases = settings.biases
        super().__init__("DAVIS", settings, trigger_input)

    def _configure(self) -> None:
        self._camera.setFramesRunning(False)
        model = self._camera.getSensorModel().name
        family = "Davis240" if model.startswith("DAVIS240") else "CDavis" if model == "CDAVIS" else "Davis346"
        biases = getattr(self._dv.io.camera.DAVIS, f"{family}BiasCF").__members__
        for name, value in self._biases.items():
            bias = biases[known_name("biases", name, biases)]
            getattr(self._camera, f"set{family}BiasCoarseFine")(bias, *value)
            confirm(f"biases.{name}", list(value), list(getattr(self._camera, f"get{family}BiasCoarseFine")(bias)))


class Davis(DavisSensor):
    frame_format: FrameFormat

    def __init__(self, settings: DavisSettings) -> None:
        self._settings = settings
        super().__init__(settings, trigger_input=False)

    def _configure(self) -> None:
        super()._configure()
        camera, settings = self._camera, self._settings
        camera.setAutoExposure(settings.exposure_us is None)
        confirm("automatic exposure", settings.exposure_us is None, camera.getAutoExposure())
        if settings.exposure_us:
            camera.setExposureDuration(settings.exposure_us * MICROSECOND)
            confirm("exposure_us", settings.exposure_us, camera.getExposureDuration() // MICROSECOND, 0.02)
        if settings.fps:
            camera.setFrameInterval(timedelta(seconds=1 / settings.fps))
            confirm("fps", settings.fps, 1e6 / max(camera.getFrameInterval() // MICROSECOND, 1), 0.01)
        width, height = camera.getFrameResolution()
        self.frame_format = FrameFormat(height, width, self._set_colour())

    def _set_colour(self) -> int:
        """Returns the number of channels."""
        if self._camera.getPixelArrangementFrames() == self._dv.PixelArrangement.MONO:
            return 1
        modes = self._dv.io.camera.DAVIS.ColorMode
        mode = modes.DEFAULT if self._settings.colour else modes.GRAYSCALE
        self._camera.setColorMode(mode)
        confirm("the colour mode", mode.name, self._camera.getColorMode().name)
        return 3 if self._settings.colour else 1

    def _start_frames(self) -> float:
        list(drain(self._camera.getNextFrame))  # those from before the settings were written
        self._camera.setFramesRunning(True)
        return float(self._camera.getFrameInterval().total_seconds())

    def _read_frames(self) -> list[Frame]:
        return [self._frame(frame) for frame in drain(self._camera.getNextFrame)]

    def _frame(self, frame: Any) -> Frame:
        image = frame.image
        if image.shape != self.frame_format.shape:
            raise DeviceError(f"{self.name} sent a {FrameFormat.of(image)} frame in place of {self.frame_format}")
        image = np.array(image[..., ::-1] if image.ndim == 3 else image, order="C")
        exposure_us = frame.exposure // MICROSECOND
        return Frame(image, frame.timestamp + exposure_us // 2, exposure_us=exposure_us)
