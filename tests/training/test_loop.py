import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from a2of_stream.errors import InputError
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.weights import build_network, load_network, load_predictor, save_network
from a2of_stream.training.data import Data
from a2of_stream.training.learner import Learner
from a2of_stream.training.loop import train
from a2of_stream.training.recipe import load_recipe

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def small(photos):
    """The assignments that shrink the shipped recipe to seconds."""
    stages = [f"stages.{s}.{x}" for s in ("flow", "frames", "finish") for x in ("steps=4", "batch=2", "crop_px=32")]
    data = [f"data.photos={photos}", "data.size_px=32", "data.scenes=null", "data.speed_px=[2, 6]"]
    return [*stages, *data, "stages.finish.steps=1", "compile=false", "validation_pairs=2", "checkpoint_steps=2"]


def recipe(small, output, *more):
    return load_recipe(Path("realtime.yaml"), [*small, f"output={output}", *more])


def test_an_interrupted_run_resumes_exactly_and_leaves_pictures(small, tmp_path, monkeypatch):
    whole = load_file(train(recipe(small, tmp_path / "whole")))
    steps, real_step = [], Learner.step

    def step(learner, batch, number, elapsed_s):
        steps.append(number)
        if len(steps) == 8:
            raise KeyboardInterrupt
        return real_step(learner, batch, number, elapsed_s)

    monkeypatch.setattr(Learner, "step", step)
    with pytest.raises(KeyboardInterrupt):
        train(recipe(small, tmp_path / "cut"))
    resumed = load_file(train(recipe(small, tmp_path / "cut")))
    assert steps[8:] == [2, 3, 0]
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert whole["refine_out.0.weight"].any()
    tags = EventAccumulator(str(tmp_path / "whole")).Reload().Tags()
    assert "frames/unseen_scenes" in tags["images"] and "frames/unseen_scenes/psnr_db" in tags["scalars"]

    with pytest.raises(InputError, match="another network"):
        train(recipe(small, tmp_path / "cut", "architecture.masks=linear"))
    (tmp_path / "cut" / "checkpoint.pt").write_bytes(b"junk")
    with pytest.raises(InputError, match="damaged"):
        train(recipe(small, tmp_path / "cut"))
    (tmp_path / "cut" / "checkpoint.pt").unlink()
    with pytest.raises(InputError, match="holds weights"):
        train(recipe(small, tmp_path / "cut"))


def test_a_stage_of_minutes_fits_its_schedule_to_them_and_resumes_with_what_is_left(small, tmp_path, monkeypatch):
    now_s, rates, real_step = [0.0], [], Learner.step

    def step(learner, *arguments):
        now_s[0] += 6
        if now_s[0] == 48:
            raise KeyboardInterrupt
        terms = real_step(learner, *arguments)
        rates.append(learner.optimisers[0][0].param_groups[0]["lr"] / learner.stage.rate)
        return terms

    monkeypatch.setattr(Learner, "step", step)
    monkeypatch.setattr("a2of_stream.training.loop.time", SimpleNamespace(monotonic=lambda: now_s[0]))
    timed = recipe(small, tmp_path, "stages.flow.steps=1", "stages.frames.minutes=1")
    del timed.stages["finish"]
    with pytest.raises(KeyboardInterrupt):
        train(timed)
    train(timed)
    assert rates[1:] == pytest.approx([0.02, 1, 1, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6])
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == 10


def test_one_recipe_goes_on_from_weights_and_checkpoints_of_either_fusion(small, tmp_path):
    short = [*small, "stages.flow.steps=1", "stages.frames.steps=1"]
    full = train(recipe(short, tmp_path / "full", "architecture.fusion=full"))
    resumed = train(recipe(short, tmp_path / "full", "stages.finish.steps=2"))
    started = train(recipe(short, tmp_path / "started", f"start_from={full}"))
    assert [load_network(path).architecture.fusion for path in (resumed, started)] == ["full", "full"]


def test_a_checkpoint_without_the_colour_and_error_heads_resumes_and_trains_them(small, tmp_path):
    earlier = recipe(small, tmp_path, "stages.flow.steps=1", "stages.frames.steps=1")
    del earlier.stages["finish"]
    train(earlier)
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    adam = checkpoint["learner"]["optimisers"][1]
    for name in [x for x in checkpoint["network"] if x.startswith(("chroma_out.", "error_out."))]:
        del checkpoint["network"][name]
        del adam["state"][adam["param_groups"][0]["params"].pop()]
    torch.save(checkpoint, tmp_path / "checkpoint.pt")
    weights = load_file(train(recipe(small, tmp_path, "stages.frames.steps=2")))
    assert weights["chroma_out.0.weight"].any() and weights["error_out.0.weight"].any()


def test_a_predictor_is_trained_around_an_interpolators_pwc_net(small, tmp_path):
    changes = [x for x in small if not x.startswith(("stages.flow", "stages.finish"))] + ["data.scenes=2"]
    trained = load_predictor(train(load_recipe(Path("predictor.yaml"), [*changes, f"output={tmp_path}"])))
    assert all(map(torch.equal, trained.flow.parameters(), load_network().flow.parameters()))
    assert all(weight.any() for weight in trained.parameters())
    save_network(build_network(Architecture(network="paper", width=0.125)), tmp_path / "paper")
    changes += [f"output={tmp_path / 'other'}", f"start_from={tmp_path / 'paper'}"]
    with pytest.raises(InputError, match="without this recipe's PWC-Net"):
        train(load_recipe(Path("predictor.yaml"), changes))


def test_two_processes_learn_from_each_others_batches(small, tmp_path):
    """Without shared gradients, the first process would end with the weights of a run on its own."""
    changes = ["start_from=shipped", "precision=float32", "stages.flow.steps=1", "stages.frames.steps=1"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    tool = [ROOT / "tools/train.py", "--config", ROOT / "configs/train/realtime.yaml"]
    settings = [f"--set={x}" for x in [*small, *changes, f"output={tmp_path / 'two'}"]]
    subprocess.run([*launch, *tool, *settings], check=True, timeout=300)
    two, one = load_file(tmp_path / "two/weights.safetensors"), load_file(train(recipe(small, tmp_path, *changes)))
    name = "flow.parts.match.weight"
    start = load_network().state_dict()[name]
    assert (two[name] - one[name]).norm() > 0.2 * (one[name] - start).norm() > 0


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("ablation.yaml", ["stages.flow.crop_px=32", "stages.frames.crop_px=32"]),
        ("realtime_gpu.yaml", ["stages.frames.crop_px=32", "start_from=null"]),
        ("pwc.yaml", ["stages.flow.crop_px=32"]),
        ("predictor.yaml", ["stages.frames.crop_px=32"]),
    ],
)
def test_a_few_steps_lower_the_loss(photos, name, changes):
    data = [f"data.photos={photos}", "data.size_px=32", "data.scenes=null", "data.speed_px=[3, 6]"]
    plan = load_recipe(Path(name), [*data, "validation_pairs=1", *changes])
    torch.manual_seed(0)
    learner = Learner(build_network(plan.architecture), [*plan.stages.values()][-1])
    batch = Data(plan, torch.device("cpu")).batch(2, 32, 0)
    totals = [sum(learner.step(batch, 20).values()) for _ in range(6)]
    assert totals[-1] < totals[0]


def test_the_papers_recipe_has_its_losses_and_schedule():
    stage = load_recipe(Path("paper.yaml"), ["data.videos=[a.mp4]"]).stages["frames"]
    assert [weight for _, weight in stage.losses][:5] == [1, 1, 0.2, 0.8, 0.8]
    assert [stage.rate_factor(stage.steps * epoch // 500) for epoch in (199, 201, 401)] == pytest.approx([1, 0.1, 0.01])


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("realtime.yaml", [], "nothing to train on"),
        ("missing.yaml", [], "those shipped are ablation.yaml"),
        ("realtime.yaml", ["data.photos=x", "stages.flow.rat=1"], "did you mean 'rate'"),
        ("realtime.yaml", ["data.photos=x", "data.size_px=64"], "larger than data.size_px"),
        ("realtime.yaml", ["data.videos=[x]"], "needs data.photos"),
        ("realtime.yaml", ["data.photos=x", "architecture.network=paper"], "set architecture.pwc"),
        ("realtime.yaml", ["data.photos=nowhere"], "not a folder of pictures"),
        ("predictor.yaml", ["data.photos=x", "start_from=null"], "set start_from"),
        ("predictor.yaml", ["data.photos=x", "stages.frames.losses.warping=1"], "does not apply to a predictor"),
    ],
)
def test_a_wrong_recipe_is_refused(name, changes, message):
    with pytest.raises(InputError, match=message):
        train(load_recipe(Path(name), changes))
