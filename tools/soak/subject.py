"""`run`, with a faulty camera and a faulty engine. Arguments: the file of orders, a configuration, and its `--set`s."""

import sys
from pathlib import Path
from typing import Any

from torch import Tensor

from a2of_stream.cameras.simulated.camera import SimulatorSettings
from a2of_stream.cli import run_command
from a2of_stream.config import load_config
from a2of_stream.events.ring import EventRing
from a2of_stream.pipeline.run import run_live
from tools.soak.faults import FaultySettings, current_fault


def _run(orders: Path, preset: str, assignments: list[str]) -> None:
    sound_fill = EventRing.fill

    def fill(ring: EventRing, out: Tensor, *pair: Any, **options: Any) -> bool:
        all_events, fault = sound_fill(ring, out, *pair, **options), current_fault(orders)
        if fault == "engine error":
            raise RuntimeError("a fault that the soak program asked for")
        if fault == "NaN":
            out.fill_(float("nan"))
        return all_events

    EventRing.fill = fill  # type: ignore[method-assign, assignment]
    config = load_config(preset, assignments)
    if type(config.camera) is SimulatorSettings:
        config = config.model_copy(update={"camera": FaultySettings(**config.camera.model_dump(), orders=orders)})
    run_live(config)


if __name__ == "__main__":
    sys.exit(run_command(lambda: _run(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])))
