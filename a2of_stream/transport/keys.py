"""CURVE keys, in ZeroMQ's own certificate files: NAME.key is public, and NAME.key_secret is not."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import zmq

from a2of_stream.common.outputs import OutputKind, check_output
from a2of_stream.errors import InputError

if TYPE_CHECKING:
    from zmq.auth.thread import ThreadAuthenticator

MAX_KEY_FILE_BYTES = 1 << 16
_KEY_LINE = re.compile(
    r"""^[ \t]*(public|secret)-key[ \t]*=[ \t]*["']?([!#-&(-+\--:<-\[\]^a-{}]{40})(?:["'\s]|$)""", re.M
)


def make_keys(folder: Path, names: Iterable[str]) -> list[Path]:
    """Write a key pair for each name, and return the files. No key is ever replaced."""
    pairs = {name: (folder / f"{name}.key", folder / f"{name}.key_secret") for name in names}
    for name in pairs:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"'{name}' cannot name a key: use letters, digits, '.', '-' and '_'")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for path in (path for paths in pairs.values() for path in paths):
            check_output(
                path, OutputKind("a key"), False, cure="keys are never replaced; remove it, or choose another name"
            )
        for public_path, secret_path in pairs.values():
            public, secret = (key.decode() for key in zmq.curve_keypair())
            certificate = f'curve\n    public-key = "{public}"\n'
            secret_path.touch(0o600, exist_ok=False)
            secret_path.write_text(f'# Keep this file to its owner.\n{certificate}    secret-key = "{secret}"\n')
            public_path.write_text(f"# A public CURVE key, which may be shared.\n{certificate}")
    except OSError as error:
        raise InputError(f"cannot write keys into {folder}: {error.strerror}") from error
    return [path for paths in pairs.values() for path in paths]


def read_key(path: Path, kind: str) -> bytes:
    """The "public" or "secret" key in a certificate."""
    try:
        with path.expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            keys = dict(_KEY_LINE.findall(file.read(MAX_KEY_FILE_BYTES)))
    except OSError as error:
        raise InputError(f"cannot read the key {path}: {error.strerror}") from error
    if kind not in keys:
        suffix = ".key_secret" if kind == "secret" else ".key"
        raise InputError(f"{path} holds no {kind} key: give a {suffix} file made by `a2of-stream keys`")
    return keys[kind].encode()


def use_secret_key(socket: zmq.Socket, path: Path) -> None:
    secret = read_key(path, "secret")
    try:
        socket.curve_secretkey, socket.curve_publickey = secret, zmq.curve_public(secret)
    except zmq.ZMQError as error:
        raise InputError(f"the key in {path} is damaged") from error


class AllowedClients:
    """Public keys from files, and from the *.key files of folders."""

    def __init__(self, paths: Iterable[Path]) -> None:
        files = [file for path in paths for file in (sorted(path.glob("*.key")) if path.is_dir() else [path])]
        self._keys = {read_key(file, "public") for file in files}
        if not self._keys:
            raise InputError("allowed_clients holds no .key file, so nobody could connect")

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self._keys

    def enforce(self, socket: zmq.Socket) -> "ThreadAuthenticator":
        """Without an authenticator, libzmq lets in anyone who knows the server's public key."""
        from zmq.auth.thread import ThreadAuthenticator

        authenticator = ThreadAuthenticator(socket.context)
        authenticator.start()
        authenticator.configure_curve_callback("a2of-stream", self)
        socket.zap_domain, socket.curve_server = b"a2of-stream", True
        return authenticator
