from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.common.settings import validate
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibration import Lens, calibration_yaml, load_calibration, pixel_centres
from a2of_stream.geometry.mapping import Geometry, GeometrySettings
from a2of_stream.packets import FrameFormat

VERSION_1 = Path(__file__).with_name("calibration_v1.yaml")
FRAME, SENSOR = FrameFormat(90, 120, 3), (48, 64)


def geometry(frame_format=FRAME, **values):
    return Geometry(validate(GeometrySettings, values, "rig.yaml", VERSION_1.parent), frame_format, SENSOR)


def test_a_version_1_calibration_keeps_its_meaning():
    calibration = load_calibration(VERSION_1)
    # Half of the sensor's half diagonal, to the right of its lens's centre: 20 px are seen at 19.525. On the frame
    # they are 30 px to the left, or 0.4 half diagonals, which are seen at 30.24.
    np.testing.assert_allclose(calibration.to_frame(np.array([32 + 19.525, 24])), [60 - 30.24, 44], atol=1e-3)
    assert calibration.mirrored
    assert calibration_yaml(calibration) == VERSION_1.read_text()


@given(st.floats(-0.12, 0.3), st.floats(0, 0.05))
def test_a_lens_undoes_its_distortion(k1, k2):
    lens, points = Lens(width=40, height=30, k1=k1, k2=k2, centre_offset_px=(1, -1)), pixel_centres((30, 40))
    np.testing.assert_allclose(lens.distort(lens.undistort(points)), points, atol=1e-3)


def test_a_lens_does_not_fold_far_points_back_into_the_picture():
    assert np.isnan(Lens(width=40, height=30, k1=-0.3).distort(np.array([55.0, 14.5]))).all()


def test_one_grid_needs_no_work():
    same, image = geometry(FrameFormat(*SENSOR, 1)), np.zeros(SENSOR, np.uint8)
    assert same.event_map is None and same.frame(image) is image and same.frame_on_sensor(image) is image


@pytest.mark.parametrize("source", ["Aligned", VERSION_1.name])
def test_frames_and_events_land_on_the_same_pixels(source):
    rig = geometry(geometry=source, crop="10, 6, 100, 80", scale="0.5")
    image = np.dstack([pixel_centres(FRAME[:2]) * 2, np.ones(FRAME[:2])]).astype(np.uint8)  # a pixel tells its place
    assert rig.output_format == (40, 50, 3) == rig.frame(image).shape
    shown = rig.calibration.to_frame(rig.event_map.to_sensor.astype(float))
    np.testing.assert_allclose(rig.frame(image)[..., :2] / 2, shown, atol=0.01)
    on_frame = rig.calibration.to_frame(pixel_centres(SENSOR))
    np.testing.assert_allclose(rig.frame_on_sensor(image)[..., :2] / 2, on_frame, atol=0.6)
    np.testing.assert_allclose((rig.event_map.to_output + 0.5) * 2 - 0.5 + [10, 6], on_frame, atol=1e-3)


def test_settings_survive_json_with_the_calibration_inside():
    settings = GeometrySettings(geometry=load_calibration(VERSION_1), crop=(0, 0, 32, 32))
    assert GeometrySettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "120×90 frames and a 64×48 event sensor.*calibrate"),
        ({"geometry": "gone.yaml"}, "no calibration file .*gone.yaml"),
        ({"geometry": ["a"]}, "geometry: must be 'aligned' or"),
        ({"geometry": "aligned", "crop": [100, 0, 40, 40]}, "outside the 120×90 frame"),
        ({"geometry": "aligned", "crop": [0, 0, -40, 40]}, "the least is 16"),
        ({"geometry": "aligned", "crop": "640x480"}, "left, top, width, height"),
        ({"geometry": "aligned", "scale": 0.1}, "leave 12×9"),
        ({"geometry": "aligned", "scale": 50}, "scale: .*less than or equal to 1"),
        ({"geometry": VERSION_1, "frame_format": FrameFormat(45, 60, 1)}, "is for 120×90 frames.*these are 60×45"),
    ],
)
def test_bad_settings_name_their_cause(values, message):
    with pytest.raises(InputError, match=message):
        geometry(**values)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2\nrolling_shutter: 1", "format version 2"),
        ("version: 1", "camera: {}", "not a file from `a2of-stream calibrate`"),
        ("-1.5, 0.0, 108.0", "0.0, 1.5, 8.0", "no inverse"),
        ("108.0", "9000", "sees no part of the output"),
        ("k1: -0.1", "k1: nan", "sensor.k1"),
    ],
)
def test_a_bad_calibration_names_its_fault(tmp_path, old, new, message):
    (tmp_path / "bad.yaml").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        geometry(geometry=tmp_path / "bad.yaml")
