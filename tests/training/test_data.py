import random

import cv2
import numpy as np
import pytest
import torch

from a2of_stream.common.settings import validate
from a2of_stream.errors import InputError
from a2of_stream.model.layers import halve, luma, warp
from a2of_stream.packets import Frame
from a2of_stream.training.augment import _misregistered, _turned, augment, degrade, squares, unpack
from a2of_stream.training.chance import Chance
from a2of_stream.training.data import Data
from a2of_stream.training.footage import keep_at_random
from a2of_stream.training.recipe import Recipe
from a2of_stream.training.video import video_examples


@pytest.fixture
def data(tmp_path):
    def load(**footage):
        stages = {"only": {"steps": 1, "crop_px": 32, "losses": {"reconstruction": 1}}}
        values = {"output": tmp_path / "run", "data": {"size_px": 64, "skip": 3, **footage}, "stages": stages}
        return Data(validate(Recipe, values | {"validation_pairs": 2}, None), torch.device("cpu"))

    return load


@pytest.fixture
def pan(photos, tmp_path):
    photo, folder = cv2.imread(str(photos / "0.png")), tmp_path / "pan"
    folder.mkdir()
    for n in range(21):
        cv2.imwrite(str(folder / f"{n}.png"), photo[:80, n : n + 80])
    return folder


def agreement(batch):
    """The correlation of the events before the true frame with the change up to it."""
    change, events = luma(batch.target - batch.i0), batch.before[:, :1] - batch.before[:, 1:2]
    return torch.corrcoef(torch.stack([change.flatten(), events.clamp(-2, 2).flatten()]))[0, 1]


def warping_errors(batch, scale=1):
    journeys = [
        (batch.i1, batch.pair_flow[:, :2], batch.i0),
        (batch.i0, batch.pair_flow[:, 2:], batch.i1),
        (batch.i0, batch.tau_flow[:, :2], batch.target),
        (batch.i1, batch.tau_flow[:, 2:], batch.target),
    ]
    return torch.stack([(warp(halve(a), flow * scale, 2) - halve(b)).abs().mean() for a, flow, b in journeys])


def test_true_flows_carry_the_frames_onto_each_other(scenes):
    batch = augment(scenes.each(), 64, 0)
    assert all((warping_errors(batch) < warping_errors(batch, scale)).all() for scale in (0, 0.7, 1.4))
    assert agreement(batch) > 0.2


def test_flows_and_events_turn_with_their_scene(scenes):
    scene = scenes.each()[0]
    scene = scene._replace(tau=scene.tau[:, :1])
    views = [unpack(_turned(squares([scene], 96, random.Random(0)), Chance(1, seed))) for seed in range(40)]
    assert len({view.i0.numpy().tobytes() for view in views}) == 8
    for view in views:
        assert torch.allclose(warping_errors(view), warping_errors(unpack(scene)), atol=1e-4)
        assert torch.allclose(agreement(view), agreement(unpack(scene)), atol=1e-4)


def test_the_events_before_a_time_are_a_part_of_the_pairs(scenes):
    batch = unpack(scenes, 1)
    assert batch.before.any() and (batch.before <= batch.whole).all()
    assert (batch.before[:, 2:] <= batch.tau + 1 / 255).all()
    assert torch.equal(batch.whole[:, :2] > 0, batch.whole[:, 2:] > 0)


def test_stored_scenes_are_rendered_once_and_shared_out(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("a2of_stream.training.data.SHARD_SCENES", 2)
    stage = {"steps": 1, "crop_px": 32, "losses": {"pair_flow": 1}}
    values = {"output": tmp_path, "data": {"photos": photos, "size_px": 32, "scenes": 4}, "stages": {"only": stage}}
    recipe = validate(Recipe, values | {"validation_pairs": 1}, None)
    first, second = (Data(recipe, torch.device("cpu"), rank, 2).batch(2, 32, 0) for rank in (0, 1))
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}
    assert len(written) == 2 and not torch.equal(first.i0, second.i0)
    assert torch.equal(Data(recipe, torch.device("cpu"), 1, 2).batch(2, 32, 0).i0, second.i0)
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}


def test_an_image_folder_gets_simulated_events(data, pan):
    footage = data(videos=[pan])
    assert len(footage.validation["videos"]) == 1
    batch = footage.batch(40, 32, 0)
    assert {round(12 * tau) for tau in batch.tau.flatten().tolist()} == {3, 4, 6, 8, 9}  # of three or four steps
    assert not batch.rendered.any() and batch.clean.all() and agreement(batch) > 0.2
    with pytest.raises(InputError, match="too short"):
        data(videos=[pan], skip=15)
    with pytest.raises(InputError, match="too small"):
        data(videos=[pan], size_px=96)


def test_a_videos_events_are_simulated_once_until_it_changes(data, pan, tmp_path):
    def written():
        batch = data(videos=[pan]).batch(2, 32, 0)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("run/*/*")}, batch.whole.tolist()

    first = written()
    assert len(first[0]) == 1 and written() == first
    cv2.imwrite(str(pan / "0.png"), np.zeros((80, 80, 3), np.uint8))
    assert len(written()[0]) == 2


def test_no_pair_of_a_video_spans_a_cut(photos):
    shots = [cv2.imread(str(photos / "0.png")) // 3 + level for level in (0, 160)]
    frames = [Frame(shots[n // 12][:80, 2 * n : 2 * n + 80], n) for n in range(24)]
    made = dict(video_examples(frames, 3, 64, share=1))
    assert min(made) < 12 < max(made)
    assert all(np.ptp(example.frames.float().mean((0, 2, 3, 4)).numpy()) < 50 for example in made.values())


def test_scenes_are_drawn_by_their_weight(data, pan, photos, monkeypatch):
    monkeypatch.setattr("a2of_stream.training.data.SHARD_SCENES", 1)
    batch = data(videos=[pan], photos=photos, scenes=1, photos_weight=4).batch(200, 32, 0)
    assert batch.rendered.mean().item() == pytest.approx(0.8, abs=0.08)


def test_a_real_recording_gives_its_own_events_and_gets_no_more_grain(data, recordings):
    footage = data(recordings=[recordings / "davis346.aedat4"])
    assert agreement(footage.batch(8, 64, 0)) > 0.2
    held = unpack(footage.validation["recordings"][0])
    assert all(torch.allclose(degrade(held, seed).i0, held.i0, atol=1e-5) for seed in range(4))


def test_a_random_choice_keeps_order_and_reaches_the_end():
    kept = keep_at_random(range(1000), 50, 0)
    assert kept == sorted(set(kept)) and len(kept) == 50 and 400 < np.mean(kept) < 600


def test_some_examples_have_their_events_moved_by_about_a_pixel():
    columns = torch.arange(1.0, 65).expand(200, 1, 64, 64)
    errors_px = (_misregistered(columns, Chance(200, 0)) - columns)[..., 8:-8, 8:-8].abs().mean((1, 2, 3))
    assert 0.1 < (errors_px > 0).float().mean() < 0.35 and 0.3 < errors_px[errors_px > 0].mean() < 1.2
