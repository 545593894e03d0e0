import pytest
import torch
import torch.nn.functional as F

from a2of_stream.errors import InputError
from a2of_stream.model.layers import DARK, warp
from a2of_stream.model.network import Estimate
from a2of_stream.model.pwc import Level
from a2of_stream.training import losses
from a2of_stream.training.perceptual import Perceptual

TEXTURE = F.interpolate(torch.rand(1, 1, 12, 12, generator=torch.Generator().manual_seed(0)), 64, mode="bilinear")
KNOWN = torch.ones(1, 1, 1, 1)


def flow(*dx, side=64):
    return torch.stack([part for x in dx for part in (x * torch.ones(side, side), torch.zeros(side, side))])[None]


def moved(dx):
    """The texture moves by 4 pixels over the pair, and by 2 up to the true frame."""
    return warp(TEXTURE, flow(-dx))


def consistency(dx):
    change = ((moved(2) + DARK) / (moved(0) + DARK)).log()
    return losses.motion_consistency(moved(0), moved(dx), torch.cat([change > 0.2, change < -0.2], 1))


def warping(dx):
    warped = warp(moved(0), flow(-dx)), warp(moved(4), flow(dx))
    estimate = Estimate(moved(2), [], flow(2 * dx, -2 * dx, side=8), warped, warped, torch.zeros(()))
    return losses.warping(estimate, moved(0), moved(4), moved(2))


def pair_flow(dx):
    level = Level(torch.cat([flow(2 * dx, side=16), flow(-2 * dx, side=16)]), 4)
    return losses.pair_flow([level], flow(4, -4, side=32), KNOWN)


def match(dx):
    cells = torch.cartesian_prod(torch.arange(-3.0, 4), torch.arange(-3.0, 4))
    cost = -(cells[:, 0] ** 2 + (cells[:, 1] - dx / 2) ** 2).view(1, 49, 1, 1).expand(2, 49, 8, 8)
    still = torch.zeros(2, 2, 8, 8)
    return losses.pair_flow([Level(still, 8, cost, still)], flow(8, 8, side=32), KNOWN)


LOSSES = {
    "consistency": consistency,
    "reconstruction": lambda dx: losses.reconstruction(moved(dx), moved(2)),
    "log_error": lambda dx: losses.log_error(moved(dx), moved(2)),
    "warping": warping,
    "smoothness": lambda dx: losses.smoothness(flow(4, -4) + (dx - 2) * TEXTURE, 1),
    "tau_flow": lambda dx: losses.tau_flow([flow(-dx, dx, side=16)], flow(-2, 2, side=32), KNOWN),
    "pair_flow": pair_flow,
    "match": match,
}


def check_is_least_at_the_truth(loss, starts=(-1.5, 6.5)):
    for start in starts:
        dx = torch.tensor(start, requires_grad=True)
        (value := loss(dx)).backward()
        assert value > loss(torch.tensor((start + 2) / 2)) > loss(torch.tensor(2.0))
        assert dx.grad * (start - 2) > 0


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_least_at_the_true_motion_and_its_gradient_leads_there(name):
    check_is_least_at_the_truth(LOSSES[name])


def test_so_is_the_perceptual_loss():
    try:
        perceptual = Perceptual()
    except InputError as error:
        pytest.skip(str(error))
    check_is_least_at_the_truth(lambda dx: perceptual(moved(dx), moved(2)), (1.4, 2.6))


def test_the_confidence_loss_is_least_at_the_true_error_and_leaves_the_frame_alone():
    frame = (TEXTURE + 0.05).requires_grad_()

    def loss(expected):
        log_error = torch.full((1, 1, 32, 32), expected).log()
        return losses.confidence(Estimate(frame, [], flow(0, 0), (frame, frame), (frame, frame), log_error), TEXTURE)

    assert loss(0.05) < min(loss(0.04), loss(0.06)) and not loss(0.05).requires_grad


def test_motion_consistency_is_zero_at_the_truth_and_with_no_events():
    assert consistency(2) == 0
    assert losses.motion_consistency(moved(0), moved(3), torch.zeros(1, 2, 64, 64)) == 0


def test_footage_with_no_true_flow_adds_nothing_to_the_flow_losses():
    assert losses.tau_flow([flow(3, 3)], flow(0, 0), KNOWN * 0) == 0


def test_a_wrong_file_of_features_is_refused(tmp_path):
    (tmp_path / "x").write_bytes(b"not weights")
    with pytest.raises(InputError, match="resnet18"):
        Perceptual(tmp_path / "x")
