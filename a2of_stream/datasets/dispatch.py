"""Runs a task for each recording through an executor, which is this machine's or a cluster's."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from a2of_stream.datasets.cluster import ask_worker, cluster_executor
from a2of_stream.datasets.protocol import FatalError, Reply, Task, build_name
from a2of_stream.datasets.worker_process import WorkerProcess
from a2of_stream.errors import first_line

log = logging.getLogger(__name__)


def run_tasks(
    tasks: Sequence[Task], replies: dict[Path, Reply], cluster: str | None, shared: Sequence[Path] = ()
) -> None:
    """Fills `replies`, by recording, as they come. A cluster's workers must see `shared`, as well as the inputs."""
    started_s = time.monotonic()
    with _executor(cluster) as (executor, ask):
        futures = {executor.submit(ask, _request(task, shared if cluster else None)): task for task in tasks}
        for done, future in enumerate(as_completed(futures), 1):
            recording, reply = futures[future].recording, _reply(future)
            if reply.fatal:
                raise FatalError(reply.error)
            replies[recording] = reply
            if cluster:  # a local worker has shown them itself
                for warning in reply.warnings:
                    log.warning("%s", warning)
            left = tqdm.format_interval((time.monotonic() - started_s) / done * (len(tasks) - done))
            outcome = f"failed: {describe_failure(recording, reply)}" if reply.error else reply.result["summary"]
            log.info("[%d/%d, %s left] %s", done, len(tasks), left, outcome)


def describe_failure(recording: Path, reply: Reply) -> str:
    error = str(reply.error)
    return error if str(recording) in error else f"{recording}: {error}"


def exit_status(replies: Sequence[Reply]) -> int:
    """2, as for any bad input, only if there was nothing else."""
    if all(reply.bad_input for reply in replies):
        return 2
    return 1 if any(reply.error for reply in replies) else 0


@contextmanager
def _executor(cluster: str | None) -> Iterator[tuple[Executor, Callable[[str], str]]]:
    """With the function to submit."""
    if cluster:
        with cluster_executor(cluster) as executor:
            yield executor, ask_worker
        return
    # One worker is enough, since its engine uses every core.
    worker, thread = WorkerProcess(), ThreadPoolExecutor(1, "a2of-tasks")
    try:
        yield thread, worker.ask
    finally:
        worker.close()
        thread.shutdown(cancel_futures=True)


def _request(task: Task, shared: Sequence[Path] | None) -> str:
    """A worker of any version can read the outer part, and so can say that its version is the wrong one."""
    paths = [] if shared is None else [path for path in (*shared, *task.inputs) if os.access(path, os.R_OK)]
    outer = {"build": build_name(), "directory": str(Path.cwd()), "shared": list(map(str, paths))}
    return json.dumps(outer | {"task": task.as_text()})


def _reply(future: Future[str]) -> Reply:
    if error := future.exception():
        return Reply(error=f"no worker could do it: {first_line(error)}")
    return Reply.from_text(future.result())
