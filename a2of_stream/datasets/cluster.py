"""A Dask cluster as a `concurrent.futures.Executor`."""

import asyncio
import logging
import re
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

from a2of_stream import __version__
from a2of_stream.datasets.worker_process import WorkerProcess
from a2of_stream.errors import InputError, ProductError, first_line
from a2of_stream.transport.endpoints import is_loopback

CONNECT_TIMEOUT_S = 5.0
_WATCH_S = 2.0
_DASK_LOGGERS = ("distributed", "distributed.client", "tornado.application")
_ADDRESS = re.compile(r"((?P<scheme>tcp|tls)://)?(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\]):(?P<port>\d{1,5})/?", re.ASCII)
_WORKER = WorkerProcess()  # each of Dask's workers imports this module, and so has one

log = logging.getLogger(__name__)


def ask_worker(request: str) -> str:
    """What Dask runs."""
    return _WORKER.ask(request)


def check_address(address: str, insecure: bool) -> str:
    """The address with its scheme."""
    match = _ADDRESS.fullmatch(address.strip())
    if not match or int(match["port"]) > 65535:
        raise InputError(f"--cluster takes a Dask scheduler's address, like tcp://127.0.0.1:8786, not '{address}'")
    scheme = match["scheme"] or "tcp"
    if not (scheme == "tls" or is_loopback(match["host"]) or insecure):
        raise InputError(
            f"{address} is another machine, and Dask runs whatever its peers send: use a tls:// address or an SSH "
            "tunnel, or pass --set insecure=true if you trust the whole network"
        )
    return f"{scheme}://{match['host']}:{match['port']}"


@contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    """Leaving it drops the tasks that have not begun."""
    left = threading.Event()
    with _connect(address) as client:
        try:
            _check_installed(client)
            threading.Thread(target=_tell_of_waiting, args=[client, left], daemon=True).start()
            yield client.get_executor(pure=False)
        except Exception as error:
            if client.status != "running":
                raise ProductError(f"the scheduler at {address} was lost") from error
            if isinstance(error, CancelledError):
                raise ProductError("the cluster has cancelled the work") from error
            raise
        finally:
            left.set()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--cluster needs Dask: pip install 'a2of-stream[cluster]'") from error
    for name in _DASK_LOGGERS:  # they log a traceback for each call that Ctrl-C or a lost scheduler cuts short
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        asyncio.run(asyncio.wait_for(_ping(address), CONNECT_TIMEOUT_S))
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False, direct_to_workers=False)
    except Exception as error:  # a peer that is no scheduler can make Dask raise anything
        cause = (
            f" within {CONNECT_TIMEOUT_S:g} s" if isinstance(error, asyncio.TimeoutError) else f": {first_line(error)}"
        )
        hint = "; see also the certificates in Dask's distributed.comm.tls" if address.startswith("tls") else ""
        raise ProductError(f"no Dask scheduler answers at {address}{cause}{hint}") from error


async def _ping(address: str) -> None:
    """`Client` would wait for ever for a peer that accepts the connection and then says nothing."""
    from distributed import Security, rpc

    async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
        if (kind := (await peer.identity())["type"]) in ("Worker", "Nanny"):
            raise ProductError(f"that is a {kind.lower()}'s address")


def _check_installed(client: Any) -> None:
    """A worker would die of a task that it cannot import. This question needs only the standard library."""
    question = resolve_name, f"{ask_worker.__module__}:__name__"
    answers = client.run(*question, on_error="return")
    try:
        client.run_on_scheduler(*question)
    except (ImportError, AttributeError) as error:
        answers["the scheduler"] = error
    for peer, answer in answers.items():
        if isinstance(answer, ImportError | AttributeError):
            raise InputError(f"{peer} needs a2of-stream {__version__} ({first_line(answer)}): install it everywhere")


def _tell_of_waiting(client: Any, left: threading.Event) -> None:
    """Having no workers is no error: a cluster may start them only when there are tasks."""
    had_workers = True
    with suppress(Exception):  # a lost scheduler shows in the tasks
        while not left.is_set():
            has_workers = bool(client.nthreads())
            if had_workers and not has_workers:
                log.warning("waiting: the cluster has no workers")
            had_workers = has_workers
            left.wait(_WATCH_S)
