"""The perceptual loss, on the ImageNet features of timm's `resnet18.a1_in1k` up to its third stage."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from a2of_stream.errors import InputError

MODEL = "timm/resnet18.a1_in1k"
IMAGENET_MEAN_AND_DEVIATION = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]


class _Block(nn.Module):
    """The attributes are named as in the weights file."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class Perceptual(nn.Module):
    def __init__(self, weights: Path | None = None) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(a, b), _Block(b, b)) for a, b in ((64, 64), (64, 128), (128, 256))
        )
        self.register_buffer("imagenet", torch.tensor(IMAGENET_MEAN_AND_DEVIATION).view(2, 3, 1, 1), persistent=False)
        path = weights or _download()
        try:
            stored = load_file(path)
            self.load_state_dict({name: stored[name] for name in self.state_dict()})
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            raise InputError(f"{path} does not hold the weights of {MODEL}") from error
        self.eval().requires_grad_(False)

    def features(self, image: Tensor) -> Tensor:
        mean, deviation = self.get_buffer("imagenet")
        x = F.max_pool2d(F.relu(self.bn1(self.conv1((image - mean) / deviation))), 3, 2, 1)
        return self.layer3(self.layer2(self.layer1(x))).float()

    def forward(self, frame: Tensor, truth: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = self.features(truth)
        return F.mse_loss(self.features(frame), wanted)


def _download() -> Path:
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(MODEL, "model.safetensors"))
    except (ImportError, OSError) as error:
        raise InputError(
            f"cannot fetch {MODEL} for the perceptual loss ({error}). Install a2of-stream[train], "
            "or set perceptual_weights to a copy of its model.safetensors"
        ) from error
