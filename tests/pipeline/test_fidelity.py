"""What a user would measure in the new frames."""

import cv2
import numpy as np
import pytest

from tests.moving_clips import INTERVAL_US, filmed, levels, run, shifted, texture


@pytest.mark.parametrize(
    ("motion_px", "departure_px", "most_error_px"),
    [(20, 0, 0.1), (20, 0.6, 0.5), (20, -0.6, 0.5), (20, 2.5, 0.15), (0, 0.3, 0.05)],
    ids=["even", "braking a little", "speeding up a little", "braking", "vibrating"],
)
def test_corners_are_where_they_belong_halfway_through_a_pair(motion_px, departure_px, most_error_px):
    def scene(t_us):
        pairs = t_us / INTERVAL_US
        return shifted(texture(), -50 - motion_px * pairs + 4 * departure_px * pairs * (pairs - 1), -40)

    errors_px = []
    for frame in run(*filmed(scene)).new[4::3]:  # once the sensor has settled
        truth = levels(scene(frame.t_us))
        corners = cv2.goodFeaturesToTrack(truth, 80, 0.02, 8)
        errors_px.append(np.median((cv2.calcOpticalFlowPyrLK(truth, frame.image, corners, None)[0] - corners)[:, 0, 0]))
    assert abs(np.mean(errors_px)) < most_error_px
