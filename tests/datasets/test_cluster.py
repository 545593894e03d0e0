import json
import os
import re
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest
from distributed import LocalCluster

from a2of_stream.cli import main
from a2of_stream.datasets import cluster, dispatch
from a2of_stream.errors import InputError
from tests.datasets.commands import FAST, REPLAY, contents, started, wait_for

ON_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


def local_scheduler():
    return LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    """The scheduler's address, and the workers' processes."""
    with local_scheduler() as scheduler, ExitStack() as stack:
        command = ["dask", "worker", scheduler.scheduler_address, "--nthreads=1", "--no-nanny", *ON_LOOPBACK]
        workers = [stack.enter_context(started(*command, cwd=tmp_path_factory.mktemp("worker"))) for _ in range(2)]
        scheduler.wait_for_workers(2, timeout=60)
        yield scheduler.scheduler_address, [psutil.Process(worker.pid) for worker in workers]


def test_a_worker_of_another_version_stops_the_run(here, two_workers, monkeypatch, capsys):
    monkeypatch.setattr(dispatch, "build_name", lambda: "0.0.1")
    assert main([*REPLAY, "--cluster", two_workers[0]]) == 2
    assert re.search("runs a2of-stream .*, and this command 0.0.1", capsys.readouterr().err) and not contents("out")


def test_a_worker_without_the_package_is_named_and_lives_on(here, two_workers, monkeypatch, capsys):
    address, workers = two_workers
    monkeypatch.setattr(cluster.ask_worker, "__module__", "a2of_stream.of_a_later_version")
    assert main([*REPLAY, "--cluster", address]) == 2
    assert re.search(r"tcp://127\S+ needs a2of-stream", capsys.readouterr().err)
    assert psutil.STATUS_ZOMBIE not in [worker.status() for worker in workers]


def test_a_worker_without_the_shared_files_stops_the_run(here, two_workers, capsys):
    folder = os.open(here, os.O_RDONLY)  # a path through it leads here in this process alone
    assert main(["replay", "set", f"--output-dir=/proc/self/fd/{folder}/out", "--cluster", two_workers[0]]) == 2
    os.close(folder)
    assert "shared file system" in capsys.readouterr().err and not contents("out")


def writing(workers):
    """One of them that is in the middle of an output."""
    for worker in workers:
        if any(file.path.endswith(".partial") for child in worker.children() for file in child.open_files()):
            return worker
    return None


def test_with_a_worker_killed_midway_the_outputs_and_scores_equal_the_local_ones(here, two_workers, capsys, caplog):
    address, workers = two_workers
    with started("a2of_stream", *REPLAY, "--cluster", address, stdout=PIPE) as command:
        wait_for(lambda: writing(workers)).kill()
        assert command.communicate()[0] == "6 made, 0 finished before, 0 failed\n" and command.returncode == 0
    assert contents("out") == contents("expected")

    Path("set/day2/b/images/000004.png").write_text("damaged")
    evaluate = ["evaluate", "--json", "--skip=1", FAST[0]]
    assert main([*evaluate, "set/day2", "--cluster", address]) == 0
    results = json.loads(capsys.readouterr().out)["recordings"]
    assert "000004.png is cut short" in caplog.text
    for name, result in zip("ab", results, strict=True):
        assert main([*evaluate, f"set/day2/{name}"]) == 0
        assert json.loads(capsys.readouterr().out)["recordings"] == [result]


def test_a_cluster_without_workers_says_so_and_a_lost_scheduler_ends_the_run(here):
    with (
        local_scheduler() as scheduler,
        started("a2of_stream", *REPLAY, "--cluster", scheduler.scheduler_address, stderr=PIPE) as command,
    ):
        assert any("has no workers" in line for line in command.stderr)
        wait_for(lambda: scheduler.scheduler.tasks)
        scheduler.close()
        errors = command.communicate()[1]
    assert command.returncode == 1 and "was lost" in errors and "Traceback" not in errors


@pytest.mark.parametrize("listens", [False, True])
def test_a_scheduler_that_does_not_answer_gets_a_quick_error(here, monkeypatch, capsys, listens):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        started_s = time.monotonic()
        assert main([*REPLAY, f"--cluster=127.0.0.1:{silent.getsockname()[1]}"]) == 1
    assert "no Dask scheduler answers" in capsys.readouterr().err and time.monotonic() - started_s < 5


@pytest.mark.parametrize("command", [REPLAY, ["evaluate", "set"]])
def test_another_machine_needs_tls_or_consent(here, monkeypatch, capsys, command):
    monkeypatch.setitem(sys.modules, "distributed", None)  # so an address that passes gets no further than this
    for flags, cause in [
        (["--cluster=tcp://head.invalid:8786"], "insecure=true"),
        (["--cluster=head.invalid:8786"], "insecure=true"),
        (["--cluster=head.invalid:8786", "--set=insecure=true"], "a2of-stream[cluster]"),
        (["--cluster=tls://head.invalid:8786"], "a2of-stream[cluster]"),
    ]:
        assert main([*command, *flags]) == 2 and cause in capsys.readouterr().err


@pytest.mark.parametrize("address", ["", "localhost", "ws://localhost:1", "localhost:70000", "localhost:1@x.invalid:1"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(InputError, match="scheduler's address"):
        cluster.check_address(address, insecure=True)
