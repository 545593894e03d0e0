"""Training's CUDA path, on the simulated GPU."""

from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from a2of_stream.model.weights import build_network, load_network
from a2of_stream.training.augment import Batch
from a2of_stream.training.data import Data
from a2of_stream.training.learner import Learner
from a2of_stream.training.recipe import load_recipe
from a2of_stream.training.start_flows import with_start_flows
from tests.simulated_cuda import SimulatedCuda


def small(photos, name, *changes):
    data = [f"data.photos={photos}", "data.size_px=32", "data.scenes=null", "data.speed_px=[3, 6]"]
    flow = ["stages.flow.crop_px=32"] if name == "ablation.yaml" else []
    return load_recipe(Path(name), [*data, *flow, "stages.frames.crop_px=32", "validation_pairs=1", *changes])


def learner_for(recipe, device):
    torch.manual_seed(0)
    network = load_network() if recipe.start_from else build_network(recipe.architecture)
    return Learner(network.to(device), recipe.stages["frames"], "float32")


@pytest.mark.parametrize("name", ["realtime_gpu.yaml", "ablation.yaml"])
def test_the_graphs_learn_what_a_cpu_learns(photos, name):
    recipe = small(photos, name)
    data = Data(recipe, torch.device("cpu"))
    batches = [data.batch(2, 32, seed) for seed in range(3)]

    def learn(device):
        learner = learner_for(recipe, device)
        for step, batch in enumerate(batches):
            learner.step(Batch(*(x.to(device) for x in batch)), 10 * step)
        return torch.cat([x.detach().flatten() for x in learner.trained.parameters()]).cpu()

    start = torch.cat([x.detach().flatten() for x in learner_for(recipe, "cpu").trained.parameters()])
    on_cpu = learn("cpu")
    with SimulatedCuda() as cuda:
        on_gpu = learn("cuda")
    assert cuda.counts["captures"] == 2 and not cuda.races
    assert (on_gpu - on_cpu).norm() < 0.01 * (on_cpu - start).norm()


def test_with_dis_part_of_a_batch_does_without_pwc_nets_flows(photos):
    recipe = small(photos, "realtime_gpu.yaml", "stages.frames.losses.pair_flow=0")
    batch, learner = Data(recipe, torch.device("cpu")).batch(8, 32, 0), learner_for(recipe, "cpu")
    assert with_start_flows(batch, 0.75).start_flows[:, 0, 0, 0].isnan().nonzero().flatten().tolist() == [0, 4]

    def pwc_gradient(dis_share):
        assert all(term.isfinite() for term in learner.gradients(with_start_flows(batch, dis_share)).values())
        return sum(x.grad.abs().sum() for x in learner.trained.flow.parameters())

    assert pwc_gradient(0.75) > 0 == pwc_gradient(1)


@pytest.mark.slow
def test_a_step_takes_a_fifth_of_5200_launches_at_most_with_its_data(photos, cuda):
    recipe = small(photos, "realtime_gpu.yaml")
    data, learner, reuse = Data(recipe, torch.device("cuda")), learner_for(recipe, "cuda"), recipe.data.reuse
    for step in range(reuse - 1, 2 * reuse):
        learner.step(data.batch(recipe.stages["frames"].batch, 32, step, step=step), step)
        if step < reuse:
            cuda.counts.clear()
    assert 100 < cuda.counts["launches"] / reuse <= 1040


@pytest.mark.parametrize("name", ["realtime_gpu.yaml", "ablation.yaml"])
def test_no_gradient_passes_a_pooling_that_pads(photos, name):
    """On CUDA it is wrong for channels-last input (pytorch/pytorch#188344), and compilers choose layouts too."""
    paddings = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.avg_pool2d_backward.default:
                paddings.append(max(args[4]))
            return func(*args, **kwargs or {})

    recipe = small(photos, name)
    learner, batch = learner_for(recipe, "cpu"), Data(recipe, torch.device("cpu")).batch(2, 32, 0)
    with Watch():
        learner.gradients(batch)
    assert set(paddings) == {0}
