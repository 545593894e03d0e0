"""Against a made-up /sys and made-up SDKs: a real search could reach the network."""

import importlib
import sys
import types

import pytest
import torch

from a2of_stream.cli import main
from a2of_stream.doctor import cameras, compute
from a2of_stream.engine.settings import EngineSettings


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(cameras, "ROOT", tmp_path)
    monkeypatch.setattr(cameras, "SDKS", [])

    def write(folder, **files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / folder / name).write_text(f"{text}\n")

    return write


def test_cameras_are_listed_with_what_keeps_them_from_working(root, monkeypatch):
    usb = "sys/bus/usb/devices/"
    root(usb + "1-1", idVendor="04b4", idProduct="00f5", product="EVK4", serial="00050", busnum=1, devnum=4, speed=480)
    root(usb + "2-1", idVendor="2676", idProduct="ba02", product="acA1300", busnum=2, devnum=2, speed=5000)
    root(usb + "2-2", idVendor="152a", idProduct="8750", product="a sound card", busnum=2, devnum=3, speed=480)
    root("dev/bus/usb/001", **{"004": ""})
    root("dev/bus/usb/002", **{"002": ""})
    root("sys/module/usbcore/parameters", usbfs_memory_mb=16)
    root("sys/class/video4linux/video0", name="Webcam", index=0)
    root("sys/class/video4linux/video1", name="Webcam", index=1)
    monkeypatch.setattr(cameras.os, "access", lambda path, mode: path.name == "002")  # root may open anything
    found = list(cameras.check_cameras())
    assert [f.text for f in found if f.level == "ok"] == [
        "Prophesee EVK4, serial 00050",
        "Basler acA1300, serial unknown",
    ]
    assert [f.topic for f in found if f.level == "problem"] == ["USB access", "USB speed", "USB memory", "V4L2 access"]
    assert 'ATTRS{idVendor}=="04b4", ATTRS{idProduct}=="00f5"' in found[1].advice


def test_sdks_are_asked_for_cameras_only_with_search(root, tmp_path, monkeypatch, capsys):
    (tmp_path / "sound_sdk.py").touch()
    (tmp_path / "broken_sdk.py").write_text("raise ImportError('libusb.so.1 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    sdks = [
        cameras.Sdk(f"{name}_sdk", name, "cameras", "made_up", "pip install it") for name in ("sound", "broken", "no")
    ]
    monkeypatch.setattr(cameras, "SDKS", sdks)
    monkeypatch.setitem(sys.modules, "a2of_stream.cameras.made_up", types.SimpleNamespace(discover=lambda: ["EVK4 7"]))
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert "libusb.so.1 is missing" in text and "no is not installed" in text and "EVK4 7" not in text
    assert "no USB or V4L2 camera" in text and "tried first" in text
    assert main(["doctor", "--search"]) == 0 and "sound finds EVK4 7" in capsys.readouterr().out


@pytest.mark.parametrize("sdk", cameras.SDKS, ids=lambda sdk: sdk.name)
def test_each_sdk_has_a_source_that_can_search(sdk):
    assert callable(importlib.import_module(f"a2of_stream.cameras.{sdk.source}").discover)


def test_a_driver_that_torch_cannot_use_is_a_problem(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(compute.shutil, "which", lambda name: "/usr/bin/nvidia-smi")
    found = list(compute.check_compute(EngineSettings(backend="tensorrt")))
    assert [(finding.level, finding.topic) for finding in found] == [("problem", "GPU"), ("problem", "back end")]
