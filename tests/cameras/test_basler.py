"""On pylon's emulator, whose transport layer reaches no real camera."""

from types import SimpleNamespace

import numpy as np
import pytest

from a2of_stream.cameras.basler import BaslerSettings, discover
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import FrameFormat, UntimedFrame
from tests.cameras.fakes.reading import at_least, read_until, section

pytest.importorskip("pypylon")


@pytest.fixture
def open_basler(monkeypatch):
    monkeypatch.setenv("PYLON_CAMEMU", "1")
    opened = []

    def open_basler(**settings):
        settings = {"transport": "emulator", "width": 64, "height": 48} | settings
        opened.append(section(BaslerSettings, **settings).open())
        return opened[-1]

    yield open_basler
    for source in opened:
        source.close()


def value(source, name):
    return source._camera.GetNodeMap().GetNode(name).GetValue()


def test_settings_reach_the_camera(open_basler):
    source = open_basler(serial="0815-0000", fps=50, exposure_us=3000, gain=6, exposure_line="line2")
    assert [value(source, name) for name in ("AcquisitionFrameRate", "ExposureTime")] == [50, 3000]
    assert value(source, "Gain") == pytest.approx(6, 0.02)
    assert [value(source, f"Line{name}") for name in ("Selector", "Mode", "Source")] == [
        "Line2",
        "Output",
        "ExposureActive",
    ]
    assert value(source, "OffsetX") == (value(source, "WidthMax") - 64) // 2
    assert discover(("emulator",)) == [source.name] == ["Basler Emulation 0815-0000"]


@pytest.mark.parametrize("colour", [True, False])
def test_frames_are_rgb_or_grey_and_counted(open_basler, tmp_path, colour):
    import cv2

    cv2.imwrite(str(tmp_path / "orange.png"), np.full((48, 64, 3), (20, 120, 240), np.uint8))
    source = open_basler(colour=colour, exposure_us=2000)
    for name, setting in (("OffsetX", 0), ("OffsetY", 0), ("TestImageSelector", "Off"), ("ImageFileMode", "On")):
        source._camera.GetNodeMap().GetNode(name).SetValue(setting)
    source._camera.ImageFilename.SetValue(str(tmp_path))
    source.start()
    frames = read_until(source, at_least(3, UntimedFrame))
    assert source.frame_format == FrameFormat.of(frames[0].image) == (48, 64, 3 if colour else 1)
    assert [(frame.counter, frame.exposure_us) for frame in frames] == [(0, 2000), (1, 2000), (2, 2000)]
    if colour:
        assert frames[0].image[20, 30].tolist() == pytest.approx([240, 120, 20], abs=8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gain": 900}, "refused gain: Value 900"),
        ({"gain": 6, "gain_raw": 300}, "give one"),
        ({"width": 8000}, "refused width"),
        ({"exposure_line": "Line9"}, "exposure_line: this camera has no 'Line9'"),
        ({"serial": "7"}, "serial number 7 was found\nConnected: 0815-0000"),
    ],
)
def test_a_refused_setting_is_an_error(open_basler, settings, message):
    with pytest.raises(InputError, match=message):
        open_basler(**settings)


@pytest.fixture
def rename_nodes(monkeypatch):
    """Makes the emulator another model: each name reaches the node that it maps to, or none."""
    from pypylon import pylon

    def rename_nodes(names):
        real = pylon.InstantCamera.GetNodeMap

        def node_map(camera):
            return SimpleNamespace(GetNode=lambda name: real(camera).GetNode(names.get(name, name) or "Absent"))

        monkeypatch.setattr(pylon.InstantCamera, "GetNodeMap", node_map)

    return rename_nodes


def test_an_older_gige_model_takes_its_gain_in_raw_steps(open_basler, rename_nodes):
    rename_nodes({"Gain": None, "ExposureTime": None})
    with pytest.raises(InputError, match="no gain in dB: set gain_raw, which takes 192 to 1023"):
        open_basler(gain=6)
    source = open_basler(gain_raw=300, exposure_us=3000)
    assert [value(source, name) for name in ("GainRaw", "ExposureTimeAbs")] == [300, 3000]


def test_a_model_with_no_switch_for_its_frame_rate_takes_one(open_basler, rename_nodes):
    rename_nodes({"AcquisitionFrameRateEnable": None, "ResultingFrameRateAbs": None})
    assert value(open_basler(fps=50), "AcquisitionFrameRate") == 50


def test_an_ace_2_that_is_held_below_its_frame_rate_is_an_error(open_basler, rename_nodes):
    rename_nodes({"ResultingFrameRateAbs": None, "BslResultingAcquisitionFrameRate": "Gain"})
    with pytest.raises(InputError, match=r"refused fps: 50\.0; it reports 20"):
        open_basler(fps=50, gain=20)


def test_unplugging_is_a_device_error(open_basler):
    source = open_basler()
    source.start()
    read_until(source, at_least(1, UntimedFrame))
    source._camera.FirePnPCallback.Execute()
    with pytest.raises(DeviceError, match=r"unplugged|removed"):
        read_until(source, lambda _: False, 5)
