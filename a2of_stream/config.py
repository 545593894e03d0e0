"""The schema of a configuration file."""

import difflib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from a2of_stream.cameras.basler import BaslerSettings
from a2of_stream.cameras.davis import DavisSensorSettings, DavisSettings
from a2of_stream.cameras.dvxplorer import DvxplorerSettings
from a2of_stream.cameras.metavision import MetavisionSettings
from a2of_stream.cameras.neuromorphic import NeuromorphicSettings
from a2of_stream.cameras.opencv import OpenCVSettings
from a2of_stream.cameras.recorded import RecordedSettings
from a2of_stream.cameras.simulated.camera import SimulatorSettings
from a2of_stream.cameras.simulated.rig import SimulatedCameraSettings, SimulatedSensorSettings
from a2of_stream.cameras.source import SourceSettings
from a2of_stream.common.settings import Settings, SettingsPath, read_yaml, validate
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import GeometrySettings
from a2of_stream.model.registry import DEFAULT_NETWORK, NetworkName
from a2of_stream.timesync.settings import SyncSettings
from a2of_stream.transport.publisher import PublisherSettings

PRESETS = Path(__file__).with_name("presets")
DEFAULT_FACTOR = 8
MOST_LATENCY_MS = 20

Mode = Literal["interpolate", "predict", "both"]
CameraSettings = Annotated[
    DavisSettings | BaslerSettings | OpenCVSettings | SimulatedCameraSettings | RecordedSettings | SimulatorSettings,
    Field(discriminator="kind"),
]
EventSourceSettings = Annotated[
    DavisSensorSettings | DvxplorerSettings | MetavisionSettings | NeuromorphicSettings | SimulatedSensorSettings,
    Field(discriminator="kind"),
]


class OutputSettings(PublisherSettings):
    video: str | None = None  # a file, or an rtsp://, rtmp:// or udp:// URL
    overwrite: bool = False
    slowdown: float = Field(default=1.0, ge=0.001, le=10_000)  # of a file


class MetricsSettings(Settings):
    port: int | None = Field(default=None, ge=1, le=65535)
    host: str = "127.0.0.1"


class Processing(GeometrySettings):
    """What live and replay have in common."""

    mode: Mode = "interpolate"
    factor: int | None = Field(default=None, ge=1, le=1024)
    fps: float | None = Field(default=None, ge=0.01, le=100_000)
    network: NetworkName = DEFAULT_NETWORK
    weights: SettingsPath | None = None
    predictor_weights: SettingsPath | None = None
    event_latency_ms: Literal["auto"] | Annotated[float, Field(ge=-MOST_LATENCY_MS, le=MOST_LATENCY_MS)] = "auto"
    keep_grain: bool = True
    engine: EngineSettings = Field(default_factory=EngineSettings)
    output: OutputSettings = OutputSettings()
    insecure: bool = False

    @model_validator(mode="after")
    def _one_rate(self) -> Self:
        if self.factor and self.fps:
            raise ValueError("factor and fps both set the output's rate: give one")
        return self

    @property
    def frames_per_pair(self) -> int | None:
        """None when that depends on the camera's rate."""
        return None if self.fps else self.factor or DEFAULT_FACTOR

    @property
    def interpolates(self) -> bool:
        return self.mode != "predict" and self.frames_per_pair != 1

    @property
    def predicts(self) -> bool:
        return self.mode != "interpolate"

    @property
    def expected_burst(self) -> int:
        """Frames for each pair, taking a camera of 20 frames a second if need be."""
        return self.frames_per_pair or math.ceil((self.fps or 0) / 20) + 1


class Config(Processing):
    camera: CameraSettings
    events: EventSourceSettings | None = None
    sync: SyncSettings = SyncSettings()
    max_delay_ms: float = Field(default=250.0, gt=0, le=60_000)  # that making new frames may add to a captured one
    max_events: int = Field(default=1 << 24, ge=1 << 10, le=1 << 28)  # in the device's ring
    record: SettingsPath | None = None  # an MCAP file
    metrics: MetricsSettings = MetricsSettings()
    log_format: Literal["text", "json"] = "text"

    @model_validator(mode="after")
    def _two_cameras_need_geometry(self) -> Self:
        if self.events is not None and self.geometry is None:
            raise ValueError(
                "two cameras need `geometry`: the file that `a2of-stream calibrate` writes, "
                "or 'aligned' if both show exactly the same view"
            )
        return self

    @property
    def input_paths(self) -> list[Path]:
        """Every file and folder that it names to be read."""
        sources = self.sources.values()
        named = [
            self.weights,
            self.predictor_weights,
            self.geometry,
            self.camera_info,
            *(value for source in sources for _, value in source),
        ]
        devices = [source.device for source in sources if isinstance(source, OpenCVSettings)]  # it may be a video
        files = [Path(x).expanduser() for x in devices if isinstance(x, str) and "://" not in x]
        return [x for x in named if isinstance(x, Path)] + files

    @property
    def sources(self) -> dict[str, SourceSettings]:
        return {"camera": self.camera} | ({"events": self.events} if self.events else {})


def load_config(name: str | Path, assignments: Sequence[str] = ()) -> Config:
    """`name` is a file or, if there is none, a shipped preset."""
    path = Path(name).expanduser()
    presets = {preset.name: preset for preset in PRESETS.glob("*.yaml")}
    if path.exists():
        values, folder = read_yaml(path), path.parent
    elif preset := presets.get(str(name)) or presets.get(f"{name}.yaml"):
        values, folder = read_yaml(preset), None
    else:
        near = difflib.get_close_matches(str(name), presets, 1)
        hint = f"Did you mean {near[0]}?" if near else f"The presets are {', '.join(sorted(presets))}."
        raise InputError(f"there is no file or preset named {name}\n{hint}")
    return validate(Config, with_rate_set_anew(values, assignments), name, folder, assignments)


def with_rate_set_anew(values: dict[str, Any], assignments: Sequence[str]) -> dict[str, Any]:
    """`--set fps=60` means instead of the file's `factor`, and the other way round."""
    rates = {"factor", "fps"}
    if any(assignment.partition("=")[0].strip() in rates for assignment in assignments):
        return {key: value for key, value in values.items() if key not in rates}
    return values
