import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from a2of_stream.engine.backends.onnx_export import to_onnx
from a2of_stream.engine.graphs import Graphs
from a2of_stream.errors import InputError
from a2of_stream.model.layers import DARK, as_rgb, luma
from a2of_stream.model.registry import SHIPPED_PREDICTOR, SHIPPED_WEIGHTS
from a2of_stream.model.weights import choose_weights, load_predictor
from a2of_stream.packets import FrameFormat

SIDE = 96
STEP = 0.2
NO_EVENTS = torch.zeros(1, 4, SIDE, SIDE)
_COARSE = torch.rand(1, 1, 24, 36, generator=torch.Generator().manual_seed(0))
TEXTURE = F.interpolate(_COARSE, scale_factor=5, mode="bicubic").clamp(0, 1) * 0.7 + 0.1


@pytest.fixture(scope="module")
def network():
    return load_predictor(None)


def picture(place_px):
    return TEXTURE[:, :, :SIDE, 40 + place_px : 40 + place_px + SIDE]


def events(start_px, end_px):
    """Of an ideal sensor, as the picture moves a pixel at a time."""
    way, tensor = 1 if end_px > start_px else -1, NO_EVENTS.clone()
    levels = [((picture(x) + DARK).log() / STEP).floor() for x in range(start_px, end_px + way, way)]
    for n, change in enumerate(torch.cat(levels).diff(dim=0), 1):
        counts = torch.cat([change, -change]).relu()
        tensor[0, :2] += counts
        tensor[0, 2:][counts > 0] = n / (len(levels) - 1)
    return tensor


def estimate(network, i0, i1, whole, before, *taus):
    return network.estimate(network.pair(i0, i1, whole), whole, before, torch.tensor(taus).view(-1, 1, 1, 1))


def error(frame, truth):
    return (frame - truth)[..., 8:-8, 8:-8].square().mean().sqrt().item()


@pytest.mark.parametrize(
    ("first_px", "now_px", "tau", "has_events", "most_share"),
    [
        (-8, 4, 0.5, True, 0.2),
        (-4, 12, 3.0, True, 0.3),
        (-8, 4, 0.5, False, 0.3),
        (-4, -3, 0.75, True, 0.5),
        (0, 3, 0.5, True, 0.5),
    ],
    ids=["steady", "late frame", "no events", "turning back", "first frame"],
)
def test_it_leaves_a_small_share_of_the_error_of_holding_the_last_frame(
    network, first_px, now_px, tau, has_events, most_share
):
    whole, before = events(first_px, 0) * has_events, events(0, now_px) * has_events
    frame = estimate(network, picture(first_px), picture(0), whole, before, tau).frame
    assert error(frame, picture(now_px)) < most_share * error(picture(0), picture(now_px))


def test_flows_lead_to_both_frames_and_it_expects_more_error_further_on(network):
    before = torch.cat([events(0, 2), events(0, 16)])
    found = estimate(network, picture(-8), picture(0), events(-8, 0), before, 0.25, 2.0)
    assert found.flows[-1].shape == (2, 4, SIDE // 2, SIDE // 2) and found.log_error.shape[2:] == (SIDE // 2,) * 2
    assert (found.flows[-1].flatten(2).median(2).values - torch.tensor([[10, 0, 2, 0], [24, 0, 16, 0]])).abs().max() < 1
    assert found.log_error[1].mean() > found.log_error[0].mean()


def test_grey_is_the_luma_of_colour_and_a_batch_is_its_frames_one_by_one(network):
    i0, i1, whole, before = picture(-8), picture(0), events(-8, 0), torch.cat([events(0, 2), events(0, 6)])
    both = estimate(network, as_rgb(i0), as_rgb(i1), whole, before, 0.25, 0.75).frame
    assert torch.allclose(luma(both[1:]), estimate(network, i0, i1, whole, before[1:], 0.75).frame, atol=1e-4)


@pytest.mark.parametrize("tau", [0.5, 25.0])
def test_noise_in_a_still_scene_leaves_the_last_frame(network, tau):
    generator = torch.Generator().manual_seed(0)

    def noise(pairs):
        counts = torch.poisson(torch.tensor([0.03, 0.01]).view(1, 2, 1, 1).expand(1, 2, SIDE, SIDE) * pairs, generator)
        return torch.cat([counts, torch.rand(counts.shape, generator=generator) * (counts > 0)], 1)

    i0, i1 = (picture(0) + torch.randn(1, 1, SIDE, SIDE, generator=generator) * 0.006 for _ in range(2))
    levels = (estimate(network, i0, i1, noise(1), noise(tau), tau).frame - i1).abs() * 255
    assert levels.mean() < 1 and levels.max() < 8


def graph_inputs(graphs, tau):
    frames = ((as_rgb(picture(x))[0].permute(1, 2, 0) * 255).byte() for x in (-8, 0))
    whole, before = events(-8, 0).to(graphs.map_dtype), (events(0, 4) * max(tau, 1)).to(graphs.map_dtype)
    before[:, 2:].clamp_(max=1)
    return whole, before, torch.tensor([tau, 0]).view(1, 2, 1, 1), *graphs.pair(*frames, whole)


def test_half_precision_holds_at_the_extremes_of_tau(network):
    both = [Graphs(network, FrameFormat(SIDE, SIDE, 3), precision) for precision in ("float32", "float16")]
    for tau in (1e-4, 30.0):
        (full, *_), (half, *_, mean) = (x.between(*graph_inputs(x, tau))[:3] for x in both)
        assert mean.isfinite().all() and (full.float() - half).abs().mean() < 1


def test_it_exports(network):
    graphs = Graphs(network, FrameFormat(SIDE, SIDE, 3), "float32")
    given = graph_inputs(graphs, 0.5)
    session = onnxruntime.InferenceSession(to_onnx(graphs.between, given))
    frames = session.run(None, {port.name: x.contiguous().numpy() for port, x in zip(session.get_inputs(), given)})[0]
    assert np.abs(frames - graphs.between(*given)[0].float().numpy()).max() <= 1


def test_neither_kind_of_weights_is_taken_for_the_other():
    with pytest.raises(InputError, match="holds an interpolator"):
        load_predictor(SHIPPED_WEIGHTS)
    with pytest.raises(InputError, match="holds a predictor"):
        choose_weights("realtime", SHIPPED_PREDICTOR)
    with pytest.raises(InputError, match="does not interpolate; choose realtime or paper"):
        choose_weights("predictor", None)
