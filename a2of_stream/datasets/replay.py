"""`replay --output-dir`: an output for each recording, of which a later run makes only those that are not finished."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from a2of_stream.common.outputs import OutputKind, Unfinished, check_output, remove_abandoned
from a2of_stream.config import Processing
from a2of_stream.datasets.discovery import find_recordings
from a2of_stream.datasets.dispatch import describe_failure, exit_status, run_tasks
from a2of_stream.datasets.naming import output_paths
from a2of_stream.datasets.protocol import Reply, Task, fatal_errors
from a2of_stream.datasets.receipts import Receipt, input_digests, settings_fingerprint, stat_digest, why_not_finished
from a2of_stream.errors import InputError
from a2of_stream.pipeline.recording_input import prepare
from a2of_stream.pipeline.replay import open_video, play, summary, warn_of_unused_events
from a2of_stream.recordings import RecordingOptions

if TYPE_CHECKING:
    from a2of_stream.datasets.engine_cache import EngineCache

_OUTPUT_DIR = OutputKind("a folder", earlier_files=lambda _: [])  # each output in it passes the guard by itself

log = logging.getLogger(__name__)


def replay_all(
    paths: Sequence[str],
    options: RecordingOptions,
    settings: Processing,
    folder: Path,
    output_format: str,
    video: Mapping[str, Any],
    overwrite: bool = False,
    cluster: str | None = None,
) -> int:
    """`video` holds keywords of `open_video`. Returns the exit status."""
    places = find_recordings(paths)
    outputs = output_paths(places, folder.expanduser(), output_format)
    fingerprint = settings_fingerprint(settings, options.model_dump(mode="json", exclude_unset=True) | dict(video))
    folder = check_output(folder, _OUTPUT_DIR, overwrite=True, inputs=list(places))
    common = {"fingerprint": fingerprint, "video": video, "overwrite": overwrite}
    tasks, replies, finished = [], dict[Path, Reply](), 0
    for recording, output in outputs.items():
        reason = why_not_finished(output, recording, fingerprint)
        if reason is None:
            replies[recording], finished = Reply(), finished + 1
        elif _is_taken(output) and not overwrite:
            error = f"{output} {reason}: pass --overwrite to replace it, or choose another --output-dir"
            replies[recording] = Reply(error=error, bad_input=True)
        else:
            arguments = common | {"output": output}
            tasks.append(Task.of(replay_one, recording, options, settings, arguments))
    blocked = len(replies) - finished
    in_the_way = f", {blocked} with another output in the way" if blocked else ""
    log.info("recordings: %d to do, %d finished before%s", len(tasks), finished, in_the_way)
    try:
        if tasks:
            _run(tasks, replies, folder, cluster)
    finally:
        for parent in {output.parent for output in outputs.values()}:
            remove_abandoned(parent)  # what a worker left when it was stopped
        print(_summary(list(outputs), replies, finished))
    return exit_status(list(replies.values()))


def _is_taken(output: Path) -> bool:
    return any(entry.name[0] != "." for entry in output.iterdir()) if output.is_dir() else output.exists()


def _run(tasks: Sequence[Task], replies: dict[Path, Reply], folder: Path, cluster: str | None) -> None:
    folder.mkdir(exist_ok=True)
    probe = Unfinished(folder)  # a worker that sees this new name shares the folder, and has no mere copy
    try:
        run_tasks(tasks, replies, cluster, [probe.path])
    finally:
        probe.discard()


def _summary(recordings: Sequence[Path], replies: Mapping[Path, Reply], finished: int) -> str:
    failures = [describe_failure(x, replies[x]) for x in recordings if x in replies and replies[x].error]
    counts = f"{len(replies) - finished - len(failures)} made, {finished} finished before, {len(failures)} failed"
    if left := len(recordings) - len(replies):
        counts += f", {left} left to do"
    return "\n".join([*(f"failed: {failure}" for failure in failures), counts])


def replay_one(task: Task, engines: "EngineCache") -> dict[str, Any]:
    """A worker's part. A cluster repeats the task of a worker that it has lost, and that one may have finished it."""
    output, fingerprint = Path(task.arguments["output"]), task.arguments["fingerprint"]
    with fatal_errors():
        engines.networks(task.settings)
    if why_not_finished(output, task.recording, fingerprint):
        try:
            return {"summary": _make(task, engines, output, fingerprint)}
        except InputError:
            if why_not_finished(output, task.recording, fingerprint):
                raise
    return {"summary": f"{output}: made by another worker"}


def _make(task: Task, engines: "EngineCache", output: Path, fingerprint: dict[str, Any]) -> str:
    from a2of_stream.pipeline.frame_maker import FrameMaker  # late: torch is slow to import

    recording = task.open_recording()
    receipt = Receipt(settings=fingerprint, inputs=input_digests(task.recording, recording.inputs))
    source = prepare(recording, task.settings)
    settings = source.settings
    if settings.weights and not task.settings.weights:  # the recording names them
        receipt.inputs |= input_digests(task.recording, [settings.weights])
    overwrite, video = task.arguments["overwrite"], task.arguments["video"]
    with open_video(output, settings, overwrite, inputs=recording.inputs, **video) as sink:
        maker = FrameMaker(
            engines.networks(settings), settings, source.geometry, overlap=True, opener=engines.open_engine
        )
        status = play(source, maker, [sink], frame_count=recording.frame_count)
        if not output.exists():  # a kill just after the output appears must not leave it without a receipt
            receipt.write(output)
    receipt.output = stat_digest(output)
    receipt.write(output)
    warn_of_unused_events(status, recording.path)
    return summary(status, output)
