import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.model import motion
from a2of_stream.model.layers import conv, warp
from a2of_stream.model.paper import EventMask
from a2of_stream.model.pwc import PwcNet, cost_volume
from a2of_stream.model.realtime import contrast_steps


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def at(tau):
    return torch.full((1, 1, 1, 1), tau)


@given(st.floats(0, 1))
def test_with_omega_equal_to_tau_the_flows_are_super_slomos(t):
    f01, f10 = torch.randn(2, 1, 2, 4, 4) * 10
    to0, to1 = motion.adjusted_flows(motion.pair_motion(f01, f10, at(t)), at(t)).chunk(2, 1)
    assert torch.allclose(to0, -(1 - t) * t * f01 + t * t * f10, atol=1e-4)
    assert torch.allclose(to1, (1 - t) ** 2 * f01 - t * (1 - t) * f10, atol=1e-4)


@pytest.mark.parametrize("masks", ["anisotropic", "scalar", "linear"])
def test_a_pixel_with_no_events_falls_back_to_tau(masks):
    mask = EventMask(masks, 0.125)
    for weight in mask.parameters():
        torch.nn.init.normal_(weight, std=0.05)
    before, whole = torch.zeros(2, 1, 4, 32, 32)
    before[:, 0, :, :8], whole[:, 0, :, :8] = 4, 5
    omega = mask(whole, before, at(0.3))
    assert torch.allclose(omega[..., 12:], at(0.3))
    along, down = omega[0, :, :, :8]
    assert (along > 0.5).all() == (masks != "linear")  # four of the five events came early
    assert torch.equal(along, down) == (masks != "anisotropic")


@given(st.integers(-3, 3), st.integers(-3, 3))
def test_a_known_shift_peaks_in_its_cell_of_the_cost_volume(dx, dy):
    here = torch.nn.functional.normalize(torch.randn(1, 32, 12, 14), dim=1)
    cost = cost_volume(here, here.roll((dy, dx), (2, 3)), 3)[:, :, 3:-3, 3:-3]
    assert (cost.argmax(1) == (dy + 3) * 7 + dx + 3).all()
    assert torch.allclose(cost.amax(1), torch.ones(()))


def test_the_published_pwc_net_has_its_size_and_levels():
    pwc = PwcNet("published")
    levels = pwc(*torch.rand(2, 1, 3, 80, 48), torch.zeros(1, 4, 80, 48))
    assert sum(weight.numel() for weight in pwc.parameters()) == pytest.approx(9.37e6, rel=0.005)
    assert [level.stride for level in levels] == [64, 32, 16, 8, 4]
    assert levels[-1].flow.shape == (2, 2, 20, 12)


@pytest.mark.parametrize(
    ("motion_px", "departure_px", "kept_px"), [(20, 0.2, 0), (20, -0.2, 0), (20, 4, 4), (0, 0.1, 0.1), (0, 0, 0)]
)
def test_only_a_departure_that_is_small_beside_the_motion_is_straightened(motion_px, departure_px, kept_px):
    def flows(off_px):
        return torch.tensor([-0.25 * motion_px, off_px, 0.75 * motion_px, off_px]).view(1, 4, 1, 1)

    assert torch.allclose(motion.straightened(flows(departure_px), at(0.25)), flows(kept_px), atol=0.02)


def test_a_splat_finds_a_fast_object_where_neither_frame_shows_it():
    f01, f10 = torch.zeros(2, 1, 2, 16, 32)
    f01[:, 0, 4:12, 4:8], f10[:, 0, 4:12, 20:24] = 128, -128
    seed = motion.splat(motion.splat_sources(f01, f10, 8), at(0.5), f01, 8)
    assert (seed[0, 0, 6:10, 13:15] > 100).all()
    assert seed[..., 18:].abs().max() < 1 and seed[:, 1].abs().max() == 0


def test_lucas_kanade_recovers_a_small_shift():
    y, x = torch.meshgrid(torch.arange(32.0), torch.arange(32.0), indexing="ij")
    image = ((x * 0.6).sin() * 0.25 + (y * 0.5).sin() * 0.25 + 0.5)[None, None]
    shift = torch.tensor([0.3, -0.2]).view(1, 2, 1, 1).expand(1, 2, 32, 32)
    found = motion.lucas_kanade(image, warp(image, shift) - image)
    assert found.mean((0, 2, 3)).tolist() == pytest.approx([0.3, -0.2], abs=0.06)


def test_the_sensors_steps_are_fitted_from_one_pair():
    counts = torch.randint(6, (1, 2, 32, 32)).float()
    steps = contrast_steps(0.3 * counts[:, :1] - 0.12 * counts[:, 1:], counts)
    assert steps.flatten().tolist() == pytest.approx([0.3, 0.12], abs=0.005)


def test_a_layer_takes_grey_as_three_equal_channels():
    layer, (grey, other) = conv(5, 4), torch.rand(1, 3, 8, 8).split([1, 2], 1)
    assert torch.allclose(layer(torch.cat([grey, other], 1)), layer(torch.cat([grey] * 3 + [other], 1)), atol=1e-6)
