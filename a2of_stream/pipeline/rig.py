"""A configuration for the commands that must work before the cameras are calibrated: record, calibrate and doctor."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from a2of_stream.config import Config, load_config
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibration import ALIGNED


class Rig(NamedTuple):
    config: Config  # with `geometry: aligned` in place of a calibration that is missing
    calibrated: bool
    calibration_path: Path | None  # which the configuration names, whether or not the file exists

    def uncalibrated(self) -> "Rig":
        return self._replace(config=self.config.model_copy(update={"geometry": ALIGNED}), calibrated=False)


def load_rig(name: str, assignments: Sequence[str] = ()) -> Rig:
    try:
        config = load_config(name, assignments)
    except InputError:  # any fault but a missing `geometry` is raised again
        return Rig(load_config(name, [*assignments, f"geometry={ALIGNED}"]), False, None)
    if not isinstance(config.geometry, Path):
        return Rig(config, True, None)
    rig = Rig(config, True, config.geometry)
    return rig if config.geometry.exists() else rig.uncalibrated()
