import errno
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from a2of_stream.engine import loading
from a2of_stream.engine.backends.openvino_backend import OpenVinoBackend
from a2of_stream.engine.cache import MANIFEST, weights_digest
from a2of_stream.engine.check import psnr_against_torch_db
from a2of_stream.engine.graphs import Graphs
from a2of_stream.engine.loading import open_engine
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError, InputError
from a2of_stream.model.weights import load_network
from a2of_stream.packets import FrameFormat

FORMAT = FrameFormat(48, 64, 1)
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="about a machine with no GPU")


@pytest.fixture
def builds(monkeypatch):
    """The graphs that OpenVINO is asked to build, which it then refuses."""
    asked = []

    def build(self, graph, inputs, stem):
        asked.append(stem.name)
        raise RuntimeError("no build")

    open_engine(load_network(), FORMAT, EngineSettings(backend="openvino"))
    monkeypatch.setattr(OpenVinoBackend, "build", build)
    return asked


@pytest.fixture
def cached(builds, engines, tmp_path):
    """Settings whose folder holds one sound engine, and that engine's folder."""
    precision = OpenVinoBackend(EngineSettings()).precisions[0]
    built = engines.glob(f"openvino-64x48x1-{precision}-*/manifest.json")  # the predictor's may be among them
    (folder,) = (path.parent for path in built if weights_digest(load_network()) in path.read_text())
    settings = EngineSettings(backend="openvino", precision=precision, directory=tmp_path)
    return settings, shutil.copytree(folder, tmp_path / folder.name)


def test_a_sound_engine_is_not_built_again(cached, builds):
    settings, folder = cached
    assert open_engine(load_network(), FORMAT, settings).name.startswith("openvino") and not builds
    assert min(json.loads((folder / MANIFEST).read_text())["psnr_against_torch_db"].values()) >= 50


@pytest.mark.parametrize("change", ["weights", "size", "version", "hardware", "damage", "manifest", "missing file"])
def test_a_stale_or_damaged_engine_is_never_run(cached, builds, monkeypatch, change):
    (settings, folder), network = cached, load_network()
    if change == "weights":
        next(network.parameters()).view(-1)[0] += 1e-4
    elif change in ("version", "hardware"):
        create = OpenVinoBackend.__init__
        monkeypatch.setattr(OpenVinoBackend, "__init__", lambda *a: create(*a) or setattr(a[0], change, "another"))
    elif change == "damage":
        (folder / "context.blob").write_bytes((folder / "context.blob").read_bytes()[:-1] + b"\xaa")
    elif change == "manifest":
        (folder / MANIFEST).write_text("[")
    elif change == "missing file":
        (folder / "motion.blob").unlink()
    with pytest.raises(EngineError, match="no build"):
        open_engine(network, FORMAT._replace(width=63) if change == "size" else FORMAT, settings)
    assert builds == ["pwc"]


@without_gpu
def test_auto_passes_over_an_engine_that_fails_its_check_and_says_why(cached, caplog):
    settings, folder = cached
    manifest = json.loads((folder / MANIFEST).read_text())
    manifest["psnr_against_torch_db"] = dict.fromkeys(manifest["psnr_against_torch_db"], 31.0)
    (folder / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(EngineError, match=r"only 31\.0 dB against torch"):
        open_engine(load_network(), FORMAT, settings)
    with caplog.at_level(logging.INFO, loading.__name__):
        assert open_engine(load_network(), FORMAT, EngineSettings(directory=settings.directory)).name == "torch float32"
    assert "no CUDA GPU" in caplog.messages[-1] and "only 31.0 dB" in caplog.messages[-1]


def test_the_check_notices_an_engine_that_is_wrong_only_in_a_later_slot(monkeypatch):
    engine = open_engine(load_network(), FORMAT, EngineSettings(backend="torch"))
    between = type(engine._runner).between
    monkeypatch.setattr(type(engine._runner), "between", lambda runner, start, *rest: between(runner, 0, *rest))
    assert psnr_against_torch_db([engine], Graphs(load_network(), FORMAT, "float32", engine.device)) < 40


def test_a_verdict_on_one_form_of_an_engine_does_not_stand_for_another(cached, monkeypatch):
    (settings, folder), checked = cached, []
    manifest = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(manifest | {"psnr_against_torch_db": {}}))
    monkeypatch.setattr(
        loading, "psnr_against_torch_db", lambda engines, _: checked.append([x.batch_sizes for x in engines]) or 60
    )
    for _ in range(2):
        for most_new_frames, overlap in ((1, False), (7, False), (7, True)):
            open_engine(load_network(), FORMAT, settings.model_copy(update={"threads": 2}), most_new_frames, overlap)
    assert checked == [[[1]], [[2, 1]], [[1], [1]]]


def test_a_sound_engine_runs_from_a_read_only_folder(cached, monkeypatch):
    (settings, folder), opening = cached, Path.open
    manifest = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(manifest | {"psnr_against_torch_db": {}}))

    def read_only(path, mode="r", *others, **options):  # permissions would not stop root
        if path.is_relative_to(settings.directory) and not mode.startswith("r"):
            raise OSError(errno.EROFS, "Read-only file system")
        return opening(path, mode, *others, **options)

    monkeypatch.setattr(Path, "open", read_only)
    assert open_engine(load_network(), FORMAT, settings).name.startswith("openvino")
    with pytest.raises(InputError, match=r"Read-only file system; set engine\.directory"):
        open_engine(load_network(), FORMAT._replace(width=63), settings)


@without_gpu
def test_a_driver_that_is_too_old_is_named_as_the_cause_of_running_on_the_cpu(monkeypatch, caplog):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update it.")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    assert open_engine(load_network(), FORMAT, EngineSettings()).device == "cpu"
    assert caplog.records[-1].levelname == "WARNING" and "driver is too old for torch's CUDA 13.0" in caplog.text


def test_the_check_notices_a_wrong_engine():
    engine, other = open_engine(load_network(), FORMAT, EngineSettings(backend="torch")), load_network()
    assert psnr_against_torch_db([engine], Graphs(other, FORMAT, "float32", engine.device)) > 50
    for parameter in other.parameters():
        parameter *= 0.8
    assert psnr_against_torch_db([engine], Graphs(other, FORMAT, "float32", engine.device)) < 50


@without_gpu
@pytest.mark.parametrize("backend", ["tensorrt", "tensorrt-rtx", "torch-tensorrt"])
def test_a_back_end_asked_for_by_name_never_falls_back(backend):
    with pytest.raises(InputError, match=f"{backend}: torch finds no CUDA GPU"):
        open_engine(load_network(), FORMAT, EngineSettings(backend=backend))


def test_a_huge_frame_and_an_unwritable_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="crop or scale"):
        open_engine(load_network(), FrameFormat(4096, 4097, 3), EngineSettings())
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"set engine\.directory"):
        open_engine(load_network(), FORMAT, EngineSettings(directory=tmp_path / "file" / "engines"))


def test_rearranging_the_network_changes_nothing():
    network, random = load_network(), np.random.default_rng(0)
    frames = torch.from_numpy(random.random((2, 1, 1, 48, 64), np.float32))
    events, tau = torch.zeros(1, 4, 48, 64), torch.full((1, 1, 1, 1), 0.3)
    folded = Graphs(network, FORMAT, "float32").pair.network
    plain, fast = (net.between(net.pair(*frames, events), events, events, tau)[0] for net in (network, folded))
    torch.testing.assert_close(fast, plain, atol=1e-3, rtol=0)


def test_ctrl_c_still_works_after_back_ends_were_dropped_in_any_order():
    script = """
import gc, signal
from a2of_stream.engine.backends.openvino_backend import EngineSettings, OpenVinoBackend
backends = [OpenVinoBackend(EngineSettings()) for _ in range(3)]
while backends:
    del backends[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""
    # Freed memory is returned to the system at once, so that its use is a crash.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "4096"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "handled\n"
