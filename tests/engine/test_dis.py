import cv2
import numpy as np
import pytest

from a2of_stream.engine import dis
from a2of_stream.engine.dis import Match, dis_flows
from tests.moving_clips import levels, shifted, texture


def panned(x, y):
    return levels(shifted(texture(), -60, -60)), levels(shifted(texture(), x - 60, y - 60))


@pytest.mark.parametrize(("x", "y"), [(0, 0), (1.5, -0.5), (-7, 3), (14, 11)])
def test_a_pan_is_found_both_ways_and_explains_the_frames(x, y):
    match = Match(*panned(x, y))
    assert match.flows.shape == (4, 24, 32)
    assert np.median(match.flows, (1, 2)) == pytest.approx([x, y, -x, -y], abs=0.3)
    length_px, unexplained = match.fit()
    assert abs(x) < 7 or (length_px == pytest.approx(np.hypot(x, y), abs=0.5) and unexplained < 0.3)


def test_frames_that_have_nothing_in_common_are_not_explained():
    assert Match(*(levels(shifted(texture(seed), 0, 0)) for seed in (0, 1))).fit()[1] > 0.6


def test_cells_that_the_search_got_wrong_take_their_neighbours_flows(monkeypatch):
    def astray(*arguments):
        flows = dis_flows(*arguments)
        flows[:, 16:26, 20:30] = -15
        return flows

    monkeypatch.setattr(dis, "dis_flows", astray)
    assert np.abs(Match(*panned(8, 0)).flows[0, 8:13, 10:15] - 8).max() < 1


def test_a_better_flow_is_taken_and_a_worse_one_is_not():
    match = Match(*panned(8, 0))
    found, wrong = match.flows.copy(), np.full_like(match.flows, -20)
    match.take_better(wrong)
    assert np.median(np.abs(match.flows - found)) < 0.01
    match.flows[...] = wrong
    match.take_better(found)
    assert np.median(np.abs(match.flows - found)) < 0.01


@pytest.mark.parametrize("wild", [1e9, -1e9, np.inf, np.nan])
def test_a_flow_far_beyond_the_frame_reads_nothing_outside_it(wild):
    image = np.full((48, 48), 100, np.uint8)
    assert dis._mismatch(image, image, 3, 3, wild, wild) == dis.NOISE_LEVELS


@pytest.mark.parametrize("shape", [(1, 1), (2, 500), (700, 3), (31, 33), (40, 1024, 3)])
def test_any_shape_is_searched_alike_on_any_number_of_threads(shape):
    first, second = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    threads, found = cv2.getNumThreads(), []
    for count in (1, 3, threads):
        cv2.setNumThreads(count)
        found.append(dis_flows(first, second, 4))
    assert found[0].shape == (4, *shape[:2]) and np.array_equal(*found[:2])
