import cv2
import numpy as np
import pytest

from a2of_stream.engine.flow_edges import sharpen_edges
from tests.moving_clips import with_patch


def passing_patch():
    """The intensity, and the true flows halfway, of a patch that moves 8 cells to the right."""
    first, middle, last = (with_patch(x, 60, 64) for x in (80, 84, 88))
    flows = np.zeros((4, *middle.shape), np.float32)
    flows[0, 60:124, 84:148], flows[2, 60:124, 84:148] = -8, 8
    return np.stack([middle, middle, first, last]), flows


def test_a_blurred_edge_comes_nearer_to_the_true_one():
    intensity, true = passing_patch()
    flows = np.stack([cv2.blur(plane, (7, 7)) for plane in true])
    blurred_error = np.abs(flows - true).mean()
    sharpen_edges(flows, intensity, 0.5)
    assert np.abs(flows - true).mean() < 0.6 * blurred_error


def test_an_even_flow_stays_as_it_is():
    flows = np.full((4, 192, 256), 2.5, np.float32)
    sharpen_edges(flows, passing_patch()[0], 0.3)
    assert (flows == 2.5).all()


@pytest.mark.parametrize("wild", [1e9, -1e9, np.nan])
def test_a_wild_flow_reads_nothing_outside_the_frame_and_is_not_hidden(wild):
    flows = np.full((4, 8, 8), wild, np.float32)
    sharpen_edges(flows, np.random.default_rng(0).random((4, 8, 8), np.float32), 0.5)
    assert np.array_equal(flows, np.full_like(flows, wild), equal_nan=True)
