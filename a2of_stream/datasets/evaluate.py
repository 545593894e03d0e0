"""`evaluate`: the scores of each recording, whichever process works them out."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from a2of_stream.datasets.dispatch import describe_failure, run_tasks
from a2of_stream.datasets.protocol import Reply, Task, fatal_errors

if TYPE_CHECKING:
    from a2of_stream.datasets.engine_cache import EngineCache

log = logging.getLogger(__name__)


def evaluate_all(tasks: Sequence[Task], cluster: str | None) -> list[Reply]:
    """In the order of the tasks."""
    if len(tasks) == 1 and not cluster:  # there are no others to shield from a crash
        from a2of_stream.datasets.engine_cache import EngineCache  # late: torch is slow to import

        return [Reply(result=evaluate_one(tasks[0], EngineCache()))]
    replies: dict[Path, Reply] = {}
    run_tasks(tasks, replies, cluster)
    for task in tasks:
        if (reply := replies[task.recording]).error:
            log.error("failed, and left out of the mean: %s", describe_failure(task.recording, reply))
    return [replies[task.recording] for task in tasks]


def evaluate_one(task: Task, engines: "EngineCache") -> dict[str, Any]:
    """The arguments are `rife`, `report`, and `keywords` for `evaluate`."""
    from a2of_stream.evaluation.evaluate import OURS, evaluate  # late: torch is slow to import
    from a2of_stream.evaluation.worst_frames import WorstFrames

    with fatal_errors():
        networks = {OURS: engines.network(task.settings)} | ({"rife": engines.rife()} if task.arguments["rife"] else {})
    recording, worst = task.open_recording(), WorstFrames()
    observe, keywords = worst.observer(recording.path), task.arguments["keywords"]
    scores = evaluate(recording, task.settings, networks, observe=observe, opener=engines.open_engine, **keywords)
    sections = worst.sections() if task.arguments["report"] else []
    return {"summary": f"{recording.path}: {scores['frames']} frames scored", "scores": scores, "sections": sections}
