import numpy as np
import pytest

from a2of_stream.geometry.calibrate.parameters import (
    COUNT,
    LENSES,
    deformation,
    distance_px,
    from_vector,
    stepped,
    to_vector,
)
from a2of_stream.geometry.calibration import Calibration, pixel_centres
from tests.rig_clips import true_map


@pytest.mark.parametrize("mirror", [False, True])
def test_a_map_survives_as_a_vector(mirror):
    truth = true_map(degrees=130, mirror=mirror)
    assert distance_px(truth, from_vector(to_vector(truth), truth)) < 1e-9


def test_a_step_never_folds_a_lens_within_its_picture():
    plain = Calibration.aligned((120, 160), (240, 320))
    assert not deformation(plain).round(12).any()
    step = np.zeros(COUNT)
    step[LENSES.start] = -0.4
    sensor = stepped(plain, step).sensor
    assert sensor.k1 < 0 and np.isfinite(sensor.undistort(pixel_centres(sensor.size))).all()
