import numpy as np
import pytest

from a2of_stream.geometry.calibrate.parameters import (
    bends,
    distance_px,
    from_vector,
    shared_points,
    straightened,
    to_vector,
)
from a2of_stream.geometry.calibration import Calibration
from tests.rig_clips import true_map


@pytest.mark.parametrize("mirror", [False, True])
def test_a_map_survives_as_a_vector(mirror):
    truth = true_map(degrees=130, mirror=mirror)
    assert distance_px(truth, from_vector(to_vector(truth), truth)) < 1e-9


def test_two_lenses_that_undo_each_other_are_dropped_and_a_needed_one_is_kept():
    plain = Calibration.aligned((120, 160), (240, 320))
    assert not bends(to_vector(plain)).round(12).any()
    lenses = {name: getattr(plain, name).model_copy(update={"k1": 0.1}) for name in ("sensor", "frame")}
    assert (
        np.abs(bends(to_vector(straightened(plain.model_copy(update=lenses), shared_points(plain), 0.1)))).max() < 1e-6
    )
    assert distance_px(true_map(), straightened(true_map(), shared_points(true_map()), 0.1)) < 0.15
