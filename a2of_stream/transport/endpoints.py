"""ZeroMQ addresses: their spelling, whether they stay on this machine, and binding one without harm."""

import contextlib
import ipaddress
import os
import re
import socket
from pathlib import Path

import zmq

from a2of_stream.common.redaction import redact
from a2of_stream.errors import InputError

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
_TCP = re.compile(r"tcp://(?P<host>\*|[\w.-]+|\[[0-9a-fA-F:.]+\]):(?P<port>\*|\d{1,5})", re.ASCII)


def check_endpoint(endpoint: str) -> str:
    """The endpoint as libzmq needs it. libzmq itself would read port 70000 as 4464, and cannot bind `localhost`."""
    endpoint = endpoint.strip()
    if endpoint.startswith("ipc://") and endpoint != "ipc://":
        path = endpoint.removeprefix("ipc://")
        path = str(Path(path).expanduser()) if path.startswith("~/") else path
        if len(os.fsencode(path)) > zmq.IPC_PATH_MAX_LEN:
            raise InputError(f"the path of {endpoint} is longer than the limit of {zmq.IPC_PATH_MAX_LEN} bytes")
        return f"ipc://{path}"
    match = _TCP.fullmatch(endpoint)
    if not match or (match["port"] != "*" and int(match["port"]) > 65535):
        raise InputError(f"'{redact(endpoint)}' is no endpoint: write it like {DEFAULT_ENDPOINT} or ipc:///tmp/a2of")
    return f"tcp://127.0.0.1:{match['port']}" if match["host"].lower() == "localhost" else endpoint


def is_loopback(host: str) -> bool:
    """Names are not looked up: what they stand for can change."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_local(endpoint: str) -> bool:
    match = _TCP.fullmatch(endpoint)
    return is_loopback(match["host"]) if match else endpoint.startswith("ipc://")


def socket_file(endpoint: str) -> Path | None:
    path = endpoint.removeprefix("ipc://")
    return None if path == endpoint or path[0] in "@*" else Path(path)


def bind(publisher: zmq.Socket, endpoint: str) -> str:
    """Bind, and return the endpoint with its real port."""
    publisher.ipv6 = endpoint.startswith("tcp://[")
    try:
        if path := socket_file(endpoint):
            _check_unused(path)
        publisher.bind(endpoint)
    except (zmq.ZMQError, OSError) as error:
        if error.errno == zmq.EADDRINUSE:
            raise InputError(f"{endpoint} is already in use: stop what holds it, or choose another endpoint") from error
        raise InputError(f"cannot publish on {endpoint}: {zmq.strerror(error.errno or 0)}") from error
    return publisher.getsockopt_string(zmq.LAST_ENDPOINT)


def _check_unused(path: Path) -> None:
    """libzmq deletes whatever is at an ipc path, be it a user's file or another pipeline's socket."""
    if path.exists() and not path.is_socket():
        raise InputError(f"cannot publish on ipc://{path}: a file of that name exists")
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
        probe.setblocking(False)
        probe.connect(str(path))
        raise OSError(zmq.EADDRINUSE, "in use")
