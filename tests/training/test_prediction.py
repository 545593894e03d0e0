import pytest
import torch

from a2of_stream.model.layers import halve, luma, warp
from a2of_stream.training import prediction
from a2of_stream.training.augment import unpack
from a2of_stream.training.examples import Examples
from a2of_stream.training.prediction import as_prediction, prediction_batch, scene_weights

TIMES = (0.25, 0.5, 0.75)


def counted(place_px=lambda t: 8 * t):
    """Each frame's level is its time in eighths, and each eighth has an ON event. Things are at `place_px`."""
    frames = torch.tensor([0, 1, *TIMES]).view(1, 5, 1, 1, 1).expand(1, 5, 3, 32, 32) * 8 / 255
    events = torch.tensor([[8 * t, 0, t, 0] for t in (1, *TIMES)]).view(1, 4, 4, 1, 1).expand(1, 4, 4, 32, 32)
    whole_px = place_px(1) - place_px(0)
    flows = [
        [whole_px, 0, -whole_px, 0],
        *([place_px(0) - place_px(t), 0, place_px(1) - place_px(t), 0] for t in TIMES),
    ]
    return Examples.pack(
        frames, events, torch.tensor([TIMES]), torch.tensor(flows).view(1, 4, 4, 1, 1).expand(1, 4, 4, 16, 16)
    )


def test_an_example_holds_no_event_from_after_its_time_and_the_flow_of_an_accelerating_thing():
    def place_px(t):
        return 8.0 * t * t

    seen = set()
    for seed in range(200):
        batch = unpack(as_prediction(counted(place_px), seed))
        first, last, now = (round(x.max().item() * 255) for x in (batch.i0, batch.i1, batch.target))
        since = batch.before[0, 0, 0, 0].item()
        assert first == 0 and batch.tau.item() == pytest.approx((now - last) / last)
        assert batch.whole[0, :, 0, 0].tolist() == pytest.approx([last, 0, 1, 0], abs=0.02)
        assert 0 < since <= now - last and batch.before[0, 2, 0, 0].item() == pytest.approx(1, abs=0.02)
        to_first, _, to_last, _ = batch.tau_flow[0, :, 0, 0].tolist()
        assert [to_first, to_last] == pytest.approx([-place_px(now / 8), place_px(last / 8) - place_px(now / 8)])
        seen.add((last, now, since < now - last))
    assert len({x[:2] for x in seen}) == 6 and any(late for *_, late in seen)


@pytest.mark.parametrize("zoomed_share", [0, 1])
def test_flows_and_events_lead_from_the_last_frame_to_the_true_one(scenes, monkeypatch, zoomed_share):
    monkeypatch.setattr(prediction, "ZOOMED_SHARE", zoomed_share)
    batch = prediction_batch(scenes.each() * 2, 64, 0)
    errors = [
        (warp(halve(batch.i1), batch.tau_flow[:, 2:] * scale, 2) - halve(batch.target)).abs().mean()
        for scale in (1, 0, 0.7, 1.4)
    ]
    assert errors[0] < min(errors[1:])
    change, events = luma(batch.target - batch.i1), batch.before[:, :1] - batch.before[:, 1:2]
    assert torch.corrcoef(torch.stack([change.flatten(), events.clamp(-2, 2).flatten()]))[0, 1] > 0.2


def test_a_streams_start_has_no_pair_and_a_still_scene_only_noise(scenes, monkeypatch):
    monkeypatch.setattr(prediction, "STREAM_START_SHARE", 1)
    start = prediction_batch(scenes.each(), 64, 0)
    assert torch.equal(start.i0, start.i1) and not start.whole.any() and start.before.any()
    monkeypatch.setattr(prediction, "STILL_SHARE", 1)
    still = prediction_batch(scenes.each(), 64, 0)
    assert torch.equal(still.target, still.i1) and still.before.any() and not still.tau_flow.any()


def test_steady_motion_is_drawn_more_often_but_not_alone():
    steady, swerving, still = scene_weights([counted(), counted(lambda t: 8.0 * t * t), counted(lambda t: 0.0)])
    assert steady > 2 * swerving and min(swerving, still) > 0.2
