"""The schema of a training recipe."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from a2of_stream.common.settings import Settings, SettingsPath, read_yaml, validate
from a2of_stream.errors import InputError
from a2of_stream.model.architecture import Architecture

Weight = Annotated[float, Field(ge=0)]
Side = Annotated[int, Field(ge=32, le=2048, multiple_of=32)]
Count = Annotated[int, Field(ge=1, le=10**9)]
INTERPOLATION_LOSSES = ("consistency", "warping", "pair_flow")  # which mean nothing to a predictor
WARM_UP_STEPS, WARM_UP_SHARE = 50, 0.1  # whichever ends first


class LossWeights(Settings):
    # The paper's five.
    consistency: Weight = 0
    reconstruction: Weight = 0
    perceptual: Weight = 0
    warping: Weight = 0
    smoothness: Weight = 0
    log_error: Weight = 0  # weighs easy and hard pictures alike, as a mean PSNR does
    confidence: Weight = 0  # teaches the network to tell its own error
    # These need true flow, which only rendered scenes have.
    tau_flow: Weight = 0
    pair_flow: Weight = 0

    def needs_frames(self) -> bool:
        return any(weight for name, weight in self if name != "pair_flow")


class Stage(Settings):
    """With `pair_flow` as its only loss, a stage runs and trains PWC-Net alone."""

    steps: Count | None = None
    minutes: float | None = Field(default=None, gt=0, le=10**6)  # in place of `steps`
    batch: Count = 8  # on each process
    crop_px: Side = 192
    optimiser: Literal["muon", "adam"] = "muon"
    rate: float = Field(default=2e-3, gt=0, le=1)
    # `linear` holds the rate, then lowers it to 0 over `decay_share` of the steps; `steps` is the paper's.
    schedule: Literal["linear", "steps"] = "linear"
    decay_share: float = Field(default=0.6, gt=0, le=1)
    # For `realtime`: the share of a batch that starts from DIS's flow, as on a CPU.
    dis_share: float = Field(default=0, ge=0, le=1)
    losses: LossWeights

    @model_validator(mode="after")
    def _has_a_loss(self) -> "Stage":
        if not any(weight for _, weight in self.losses):
            raise ValueError("every loss has the weight 0")
        if self.steps is None and self.minutes is None:
            raise ValueError("give `steps` or `minutes`")
        return self

    def share_done(self, step: int, elapsed_s: float) -> float:
        return min(elapsed_s / (60 * self.minutes) if self.minutes else step / (self.steps or 1), 1.0)

    def rate_factor(self, step: int, elapsed_s: float = 0.0) -> float:
        done = self.share_done(step, elapsed_s)
        if self.schedule == "steps":
            return 0.1 ** int(done / 0.4)
        warm_up = max((step + 1) / WARM_UP_STEPS, self.share_done(step + 1, elapsed_s) / WARM_UP_SHARE)
        return min(1, warm_up, (1 - done) / self.decay_share)


class Footage(Settings):
    """Each of a batch's pairs comes from one of these three kinds."""

    photos: SettingsPath | None = None  # a folder of photographs, for rendered scenes
    photos_weight: float = Field(default=1.0, gt=0)  # how many times as likely as each other kind
    videos: list[SettingsPath] = Field(default_factory=list)  # high-rate videos or image folders; events are simulated
    recordings: list[SettingsPath] = Field(default_factory=list)  # real frames and events, on one grid
    scenes: Count | None = None  # render this many once and keep them on disk; without it, each batch is new
    reuse: int = Field(default=1, ge=1, le=1000)  # without `scenes`: how many batches see each scene, on average
    speed_px: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]] = (2.0, 60.0)
    size_px: Side = 192  # of what is rendered, or cut from the footage
    skip: int = Field(default=7, ge=1, le=63)  # frames of footage between the two that are given
    most_pairs: Count = 2000  # kept in memory from each video and recording


class Recipe(Settings):
    output: SettingsPath
    architecture: Architecture = Architecture()
    start_from: Literal["shipped"] | SettingsPath | None = None  # of an interpolator, a predictor takes only PWC-Net
    data: Footage
    stages: dict[str, Stage] = Field(min_length=1)
    seed: int = Field(default=0, ge=0, le=2**20)
    precision: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    compile: bool = False
    perceptual_weights: SettingsPath | None = None  # of resnet18.a1_in1k, for a host with no network
    cache: SettingsPath | None = None  # for rendered scenes and simulated events; `output` unless given
    checkpoint_steps: Count = 200
    validation_steps: Count = 1000
    validation_pairs: Count = 48

    @model_validator(mode="after")
    def _fits_together(self) -> "Recipe":
        if not (self.data.photos or self.data.videos or self.data.recordings):
            raise ValueError("there is nothing to train on: set data.photos, data.videos or data.recordings")
        if self.architecture.predicts and not self.start_from:
            raise ValueError("a predictor takes its PWC-Net from other weights, so set start_from")
        for name, stage in self.stages.items():
            for loss in INTERPOLATION_LOSSES:
                if self.architecture.predicts and getattr(stage.losses, loss):
                    raise ValueError(f"stages.{name}.losses.{loss} does not apply to a predictor")
            if stage.crop_px > self.data.size_px:
                raise ValueError(f"stages.{name}.crop_px is larger than data.size_px")
            if stage.losses.pair_flow and not self.architecture.has_pwc:
                raise ValueError(f"stages.{name}.losses.pair_flow trains PWC-Net, so set architecture.pwc")
            if not stage.losses.needs_frames() and not self.data.photos:
                raise ValueError(f"stages.{name} learns from true flow alone, so it needs data.photos")
        return self


def load_recipe(config: Path, assignments: list[str]) -> Recipe:
    """`config` is a file, or the name of a shipped recipe. Paths start from the working directory."""
    shipped = Path(__file__).parents[1] / "presets" / "train"
    if not config.exists() and not (config := shipped / config.name).is_file():
        names = ", ".join(sorted(path.name for path in shipped.glob("*.yaml")))
        raise InputError(f"there is no recipe {config.name}; those shipped are {names}")
    return validate(Recipe, read_yaml(config), config.name, assignments=assignments)
