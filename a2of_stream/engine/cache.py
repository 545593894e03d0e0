"""Built engines on disk: a folder for each key, with a manifest that vouches for its files."""

import fcntl
import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from torch import nn

from a2of_stream.common.outputs import write_atomically
from a2of_stream.errors import InputError

MANIFEST = "manifest.json"
_CPU_KERNELS = "engine/cpu_*.py", "engine/split_runner.py", "engine/per_pixel.py"  # a verdict covers them too
_SHAPING_CODE = ("model/*.py", "engine/graphs.py", "engine/grain.py", "engine/backends/*.py", *_CPU_KERNELS)


def weights_digest(network: nn.Module) -> str:
    digest = hashlib.sha256(repr(network).encode())
    for module in network.modules():  # switches, which have no weights
        plain = {key: value for key, value in vars(module).items() if isinstance(value, str | int | float)}
        digest.update(repr(sorted(plain.items())).encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def code_digest() -> str:
    """Of the code that shapes an engine, so that an upgrade never runs an old one."""
    package = Path(__file__).parents[1]
    files = sorted(path for pattern in _SHAPING_CODE for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


class CachedEngine:
    def __init__(self, directory: Path, label: str, key: dict[str, Any]) -> None:
        self.folder = directory / f"{label}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]}"
        self.checks_db: dict[str, float] = {}  # PSNR against torch, by machine and form
        self._key = key
        self._unwritable: str | None = None  # why

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Two pipelines that start together build once. A folder that cannot be written needs no lock."""
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            lock = self.folder.with_name(f".{self.folder.name}.lock").open("a")
        except OSError as error:
            self._unwritable = error.strerror
            lock = None
        with lock or nullcontext():
            if lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_sound(self) -> bool:
        try:
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            if manifest["key"] != self._key or manifest["sha256"] != self._digests():
                return False
            self.checks_db = {machine: float(psnr_db) for machine, psnr_db in manifest["psnr_against_torch_db"].items()}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return False
        return True

    def clear(self) -> None:
        if self._unwritable:
            raise InputError(
                f"cannot write to {self.folder.parent}: {self._unwritable}; set engine.directory to another folder"
            )
        self.checks_db = {}
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def seal(self) -> None:
        manifest = {"key": self._key, "sha256": self._digests(), "psnr_against_torch_db": self.checks_db}
        with suppress(OSError):  # a read-only engine is checked again at each start
            write_atomically(self.folder / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")

    def _digests(self) -> dict[str, str]:
        files = sorted(path for path in self.folder.iterdir() if MANIFEST not in path.name)
        return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
