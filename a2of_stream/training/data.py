"""A recipe's data. The last tenth of the photographs, and of each piece of footage, is kept for validation."""

import functools
import hashlib
import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from tqdm import tqdm

from a2of_stream.common.outputs import write_atomically
from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.evaluation.withholding import prepare_withheld
from a2of_stream.recordings import open_recording
from a2of_stream.training.augment import Batch, augment
from a2of_stream.training.examples import Examples
from a2of_stream.training.footage import Reservoir, keep_at_random, recorded_examples
from a2of_stream.training.prediction import prediction_batch, scene_weights
from a2of_stream.training.recipe import Recipe
from a2of_stream.training.recorded_pairs import TruePair, visit_pairs
from a2of_stream.training.scenes import Scenes
from a2of_stream.training.textures import pictures_in
from a2of_stream.training.video import video_examples

SHARD_SCENES = 50
POOL_BLOCKS = 4
CACHE_VERSION = 2  # of how examples are made and stored
VALIDATION_SEED = 10**9  # beyond the number of any training scene

Draw = Callable[[int, int], list[Examples]]  # from a count and a seed


def draw_from(pool: list[Examples], count: int, seed: int, weights: list[float] | None = None) -> list[Examples]:
    return random.Random(seed).choices(pool, weights, k=count)


def _render(scenes: Scenes, count: int, seed: int) -> list[Examples]:
    at_once = 1 if torch.device(scenes.device).type == "cpu" else 25  # one scene fits a CPU's cache
    return [x for n in range(0, count, at_once) for x in scenes(min(at_once, count - n), seed + n).each()]


class Data:
    """What process `rank` of `processes` trains on. A batch depends on nothing but its seed and its step."""

    def __init__(self, recipe: Recipe, device: torch.device, rank: int = 0, processes: int = 1) -> None:
        self._recipe, self._device = recipe, device
        self._draws: dict[str, Draw] = {}
        self._scene_block: Callable[[int, int], list[Examples]] | None = None
        self.validation: dict[str, list[Examples]] = {}
        for kind, paths in (("videos", recipe.data.videos), ("recordings", recipe.data.recordings)):
            if paths:
                parts = [self._split_footage(path, simulate=kind == "videos") for path in paths]
                self._draws[kind] = functools.partial(draw_from, [x for train, _ in parts for x in train])
                self.validation[kind] = keep_at_random(
                    (x for _, held in parts for x in held), recipe.validation_pairs, 0
                )
        if recipe.data.photos:
            photos = pictures_in(recipe.data.photos)
            if len(photos) < 2:
                raise InputError(f"{recipe.data.photos} must hold at least two pictures: some are kept for validation")
            cut = -max(1, len(photos) // 10)
            shape = recipe.data.size_px, recipe.data.speed_px, device
            train, held = Scenes(photos[:cut], *shape, endless=not recipe.data.scenes), Scenes(photos[cut:], *shape)
            self._draws["scenes"] = functools.partial(_render, train)
            if recipe.data.scenes:
                pool = list(self._stored_scenes(train, recipe.data.scenes, rank, processes))
                weights = scene_weights(pool) if recipe.architecture.predicts else None
                self._draws["scenes"] = functools.partial(draw_from, pool, weights=weights)
            elif recipe.data.reuse > 1:
                self._scene_block = functools.lru_cache(POOL_BLOCKS + 1)(
                    lambda count, number: _render(train, count, abs(hash((recipe.seed, rank, number))) >> 4)
                )
            self.validation["scenes"] = _render(held, recipe.validation_pairs, VALIDATION_SEED) if rank == 0 else []

    def batch(self, count: int, crop_px: int, seed: int, rendered_only: bool = False, step: int = 0) -> Batch:
        rng, draws = random.Random(seed), self._draws
        if self._scene_block:  # every `reuse` steps, a batch's worth of new scenes replaces the pool's oldest
            first = step // self._recipe.data.reuse
            pool = [x for number in range(first, first + POOL_BLOCKS) for x in self._scene_block(count, number)]
            draws = draws | {"scenes": functools.partial(draw_from, pool)}
        if rendered_only:
            draws = {"scenes": draws["scenes"]}
        weights = [self._recipe.data.photos_weight if kind == "scenes" else 1 for kind in draws]
        kinds = rng.choices(list(draws), weights, k=count)
        drawn = [x for kind, draw in draws.items() for x in draw(kinds.count(kind), rng.getrandbits(60))]
        make_batch = prediction_batch if self._recipe.architecture.predicts else augment
        return make_batch([x.to(self._device) for x in drawn], crop_px, rng.getrandbits(60))

    def _cache_folder(self, kind: str, settings: object) -> Path:
        key = hashlib.sha256(repr((CACHE_VERSION, settings, self._recipe.seed)).encode()).hexdigest()[:12]
        folder = (self._recipe.cache or self._recipe.output) / f"{kind}-{key}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _stored_video(self, path: Path) -> list[tuple[int, Examples]]:
        data, recording = self._recipe.data, open_recording(path, frame_rate=1000)
        size = sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
        settings = path.name, size, data.skip, data.size_px, data.most_pairs
        stored = self._cache_folder("video", settings) / "examples.safetensors"
        if not stored.exists():
            share = 2 * data.most_pairs / (recording.frame_count or 1)  # about half are left out as still
            made = video_examples(recording.frames(), data.skip, data.size_px, share)
            if not (kept := keep_at_random(made, data.most_pairs, self._recipe.seed)):
                return []
            numbers = torch.tensor([number for number, _ in kept])
            write_atomically(stored, save(Examples.join([x for _, x in kept])._asdict() | {"numbers": numbers}))
        fields = load_file(stored)
        return list(zip(fields.pop("numbers").tolist(), Examples(**fields).each()))

    def _stored_scenes(self, scenes: Scenes, count: int, rank: int, processes: int) -> Iterator[Examples]:
        """Each process has its own shards. They are mapped from disk, so they need not fit in memory."""
        settings = [(path.name, path.stat().st_size) for path in scenes.photos], scenes.size_px, scenes.speed_px
        folder = self._cache_folder("scenes", settings)
        shards = range(rank, max(processes, -(-count // SHARD_SCENES)), processes)
        for shard in tqdm(shards, "scenes", disable=True if rank else None, leave=False):
            path = folder / f"{shard:05}.safetensors"
            if not path.exists():
                rendered = _render(scenes, SHARD_SCENES, (self._recipe.seed << 32) + shard * SHARD_SCENES)
                write_atomically(path, save(Examples.join(rendered).to("cpu")._asdict()))
            yield from Examples(**load_file(path)).each()

    def _recorded(self, path: Path) -> list[tuple[int, Examples]]:
        data = self._recipe.data
        reservoir, seeds = Reservoir[tuple[int, Examples]](data.most_pairs, self._recipe.seed), itertools.count()

        def visit(pair: TruePair) -> None:
            reservoir.extend((pair.frame0.t_us, x) for x in recorded_examples(pair, data.size_px, next(seeds)))

        visit_pairs(prepare_withheld(open_recording(path), Processing(), data.skip), visit)
        return reservoir.items()

    def _split_footage(self, path: Path, simulate: bool) -> tuple[list[Examples], list[Examples]]:
        data = self._recipe.data
        kept = self._stored_video(path) if simulate else self._recorded(path)
        numbers = sorted({n for n, _ in kept})
        first_held = numbers[-max(1, len(numbers) // 10)] if numbers else 0
        overlap = data.skip if simulate else 0  # a video's pairs share frames
        if not (training := [x for n, x in kept if n < first_held - overlap]):
            raise InputError(
                f"{path} is too short, or too still: two pairs at skip {data.skip} take {2 * data.skip + 3} frames"
            )
        return training, [x for n, x in kept if n >= first_held]
