"""An iniVation DVXplorer through dv-processing."""

from typing import Annotated, Literal

from pydantic import Field

from a2of_stream.cameras.devices import confirm, known_name
from a2of_stream.cameras.inivation import InivationCamera, InivationSettings
from a2of_stream.cameras.source import Source

# The sensor is scanned, and all events of a scan share one time. A variable rate slows down to lose none.
READOUT = "VARIABLE_5000"
THRESHOLDS = ("On", "Off")


class DvxplorerSettings(InivationSettings):
    kind: Literal["dvxplorer"] = "dvxplorer"
    biases: dict[str, Annotated[int, Field(ge=0, le=17)]] = Field(default={})  # the contrast thresholds
    trigger_input: bool = True

    def open(self) -> Source:
        return Dvxplorer(self)


class Dvxplorer(InivationCamera):
    def __init__(self, settings: DvxplorerSettings) -> None:
        self._biases = settings.biases
        super().__init__("DVXplorer", settings, settings.trigger_input)

    def _configure(self) -> None:
        self._camera.setReadoutFPS(getattr(self._dv.io.camera.DVXplorer.ReadoutFPS, READOUT))
        confirm("the read-out rate", READOUT, self._camera.getReadoutFPS().name)
        for name, value in self._biases.items():
            polarity = known_name("biases", name, THRESHOLDS)
            getattr(self._camera, f"setContrastThreshold{polarity}")(value)
            confirm(f"biases.{name}", value, getattr(self._camera, f"getContrastThreshold{polarity}")())
