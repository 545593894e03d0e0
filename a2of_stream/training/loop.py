"""Runs a recipe, alone or as one process of a torchrun. Run again, it goes on from its checkpoint."""

import io
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from tqdm import tqdm

from a2of_stream.common.outputs import write_atomically
from a2of_stream.errors import InputError
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.network import A2OF
from a2of_stream.model.weights import SHIPPED_WEIGHTS, build_network, load_network, load_state, save_network
from a2of_stream.training.data import Data
from a2of_stream.training.learner import Learner
from a2of_stream.training.recipe import Recipe, Stage
from a2of_stream.training.validation import validate

CHECKPOINT_VERSION = 1
LOG_STEPS = 10
log = logging.getLogger(__name__)


def train(recipe: Recipe) -> Path:
    """Gives the weights file. Beside it are the checkpoint and the TensorBoard log."""
    with _processes() as (device, rank, processes):
        checkpoint = _shared_checkpoint(recipe, rank)
        network = _first_network(recipe, checkpoint).to(device)
        data = Data(recipe, device, rank, processes)
        with _tensorboard_writer(recipe.output) if rank == 0 else nullcontext() as writer:
            for number, (name, stage) in enumerate(recipe.stages.items()):
                if number < checkpoint["stage"]:
                    continue
                learner = Learner(network, stage, recipe.precision, recipe.compile, recipe.perceptual_weights)
                resumed: dict[str, Any] = checkpoint if number == checkpoint["stage"] else {"step": 0}
                if resumed["step"]:
                    learner.restore(resumed["learner"])
                progress = _Progress(stage, resumed["step"], resumed.get("elapsed_s", 0.0), device)
                total = None if stage.minutes else stage.steps
                for step in tqdm(progress, name, total, initial=progress.step, disable=True if rank else None):
                    seed = hash((recipe.seed, number, step, rank))  # of integers, so the same in every run
                    batch = data.batch(stage.batch, stage.crop_px, seed, not stage.losses.needs_frames(), step)
                    terms = learner.step(batch, step - 1, progress.elapsed_s)
                    last = progress.update()
                    if writer and step % LOG_STEPS == 0:
                        for loss, term in terms.items():
                            writer.add_scalar(f"{name}/{loss}", term.item(), step)
                    if writer and (step % recipe.checkpoint_steps == 0 or last):
                        place = {"stage": number, "step": step, "elapsed_s": progress.elapsed_s}
                        _save(recipe, network, place | {"learner": learner.state()})
                    if writer and (step % recipe.validation_steps == 0 or last):
                        _report(writer, network, data, name, step)
    return recipe.output / "weights.safetensors"


class _Progress:
    """Gives the numbers of a stage's remaining steps, from 1."""

    def __init__(self, stage: Stage, step: int, elapsed_s: float, device: torch.device) -> None:
        self._stage, self.step, self.elapsed_s, self._device = stage, step, elapsed_s, device
        self._started_s = time.monotonic() - elapsed_s

    def __iter__(self) -> Iterator[int]:
        while self._stage.share_done(self.step, self.elapsed_s) < 1:
            self.step += 1
            yield self.step

    def update(self) -> bool:
        """Read the clock after a step, and say whether that was the last."""
        self.elapsed_s = time.monotonic() - self._started_s
        if self._stage.minutes and dist.is_initialized():  # all must take the same rate, and stop together
            dist.broadcast(first := torch.tensor(self.elapsed_s, device=self._device), 0)
            self.elapsed_s = first.item()
        return self._stage.share_done(self.step, self.elapsed_s) >= 1


@contextmanager
def _processes() -> Iterator[tuple[torch.device, int, int]]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if not dist.is_torchelastic_launched():
        yield device, 0, 1
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, dist.get_rank(), dist.get_world_size()
    finally:
        dist.destroy_process_group()


def _tensorboard_writer(folder: Path) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError("training needs TensorBoard: pip install 'a2of-stream[train]'") from error
    return SummaryWriter(str(folder))


def _shared_checkpoint(recipe: Recipe, rank: int) -> dict[str, Any]:
    """The first process reads it for all, since other machines may not see its disk."""
    holder = [_read_checkpoint(recipe) if rank == 0 else {}]
    if dist.is_initialized():
        dist.broadcast_object_list(holder)
    return holder[0]


def _read_checkpoint(recipe: Recipe) -> dict[str, Any]:
    path = recipe.output / "checkpoint.pt"
    if not path.exists():
        if (recipe.output / "weights.safetensors").exists():
            raise InputError(f"{recipe.output} holds weights but no checkpoint to go on from: choose another `output`")
        return {"stage": 0, "step": 0}
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in many ways
        raise InputError(f"{path} is damaged, or not a checkpoint") from error
    if not isinstance(checkpoint, dict) or checkpoint.get("format_version") != CHECKPOINT_VERSION:
        raise InputError(f"{path} is not a checkpoint of format version {CHECKPOINT_VERSION}")
    if checkpoint["outline"] != _outline(recipe, checkpoint["stage"]):
        raise InputError(f"{path} is of another network or other stages than this recipe's: choose another `output`")
    log.info("going on from step %d of stage %s", checkpoint["step"], list(recipe.stages)[checkpoint["stage"]])
    return checkpoint


def _outline(recipe: Recipe, stage: int) -> list[Any]:
    """What must stay the same for a run to go on. The number of steps, the rate and the data may change."""
    stages = [[name, x.optimiser, x.losses.needs_frames()] for name, x in recipe.stages.items()]
    return [recipe.architecture.model_dump(exclude={"fusion"}), stages[: stage + 1]]


def _first_network(recipe: Recipe, checkpoint: dict[str, Any]) -> A2OF:
    torch.manual_seed(recipe.seed)
    if "network" in checkpoint:
        stored = Architecture.model_validate(checkpoint["architecture"])
        return _network_with(recipe.architecture, stored, checkpoint["network"], "the checkpoint")
    if recipe.start_from:
        start = load_network(SHIPPED_WEIGHTS if recipe.start_from == "shipped" else recipe.start_from)
        if recipe.architecture.predicts and not start.predicts:
            return _network_around(recipe.architecture, start)
        return _network_with(recipe.architecture, start.architecture, start.state_dict(), "start_from")
    return build_network(recipe.architecture)


def _network_around(wanted: Architecture, interpolator: A2OF) -> A2OF:
    """A new predictor with an interpolator's PWC-Net."""
    network = build_network(wanted)
    if interpolator.flow is None or network.flow is None or interpolator.flow.size != network.flow.size:
        raise InputError(f"start_from has the architecture {interpolator.architecture}, without this recipe's PWC-Net")
    network.flow.load_state_dict(interpolator.flow.state_dict())
    return network


def _network_with(wanted: Architecture, stored: Architecture, weights: dict[str, Any], source: str) -> A2OF:
    """Weights bring their own `fusion`, so that one recipe goes on from either kind."""
    network = build_network(wanted.model_copy(update={"fusion": stored.fusion}))
    try:
        load_state(network, weights)
    except RuntimeError as error:
        raise InputError(f"{source} has the architecture {stored}, unlike this recipe") from error
    return network


def _save(recipe: Recipe, network: A2OF, progress: dict[str, Any]) -> None:
    about = {"format_version": CHECKPOINT_VERSION, "outline": _outline(recipe, progress["stage"])}
    about["architecture"] = network.architecture.model_dump()
    torch.save(about | progress | {"network": network.state_dict()}, content := io.BytesIO())
    write_atomically(recipe.output / "checkpoint.pt", content.getvalue())
    save_network(network, recipe.output / "weights.safetensors")


def _report(writer: Any, network: A2OF, data: Data, stage: str, step: int) -> None:
    for kind, examples in data.validation.items():
        scores, picture = validate(network, examples)
        writer.add_image(f"{stage}/unseen_{kind}", picture, step)
        for name, score in scores.items():
            writer.add_scalar(f"{stage}/unseen_{kind}/{name}", score, step)
        log.info("%s, step %d, unseen %s: %s", stage, step, kind, ", ".join(f"{k} {v:.2f}" for k, v in scores.items()))
