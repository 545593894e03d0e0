"""The `engine` section of a configuration."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from a2of_stream.common.settings import Settings, SettingsPath

BackendName = Literal["auto", "tensorrt", "tensorrt-rtx", "torch-tensorrt", "torch", "openvino"]
RtxCapability = Literal["8.0", "8.6", "8.9", "12.0", "12.1"]
Precision = Literal["auto", "float32", "float16", "bfloat16"]


def default_directory() -> Path:
    checkout = Path(__file__).parents[2] / "engines"
    if chosen := os.environ.get("A2OF_STREAM_ENGINES"):
        return Path(chosen)
    if (checkout / "README.md").is_file():
        return checkout
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "a2of-stream" / "engines"


class EngineSettings(Settings):
    backend: BackendName = "auto"
    precision: Precision = "auto"
    sparse: bool = True  # work only where something changed, and share the flow between frames
    directory: SettingsPath = Field(default_factory=default_directory)
    threads: int | None = Field(default=None, ge=1, le=1024)  # of OpenVINO; by default it uses every core
    compute_capability: RtxCapability | None = None  # TensorRT-RTX builds for it
