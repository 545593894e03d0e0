"""Weights files: safetensors, with the format version and the architecture in the metadata."""

from pathlib import Path
from pkgutil import resolve_name

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from a2of_stream.common.outputs import write_atomically
from a2of_stream.errors import InputError
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.network import A2OF
from a2of_stream.model.registry import DEFAULT_NETWORK, NETWORKS, SHIPPED_PREDICTOR, SHIPPED_WEIGHTS, check_network_name

FORMAT_VERSION = "1"
OPTIONAL_HEADS = ("chroma_out.", "error_out.", "sharpness_out.")  # a file may lack them: at zero they change no frame


def build_network(architecture: Architecture) -> A2OF:
    """Untrained."""
    return resolve_name(NETWORKS[architecture.network].class_path)(architecture)


def choose_weights(network: str, weights: Path | None) -> Path:
    """The file for the settings `network` and `weights`. A file names its own network, so the default accepts any."""
    try:
        check_network_name(network)
    except ValueError as error:
        raise InputError(str(error)) from None
    if (path := weights or NETWORKS[network].shipped_weights) is None:
        raise InputError(
            f"the {network} network ships without weights: train it (docs/training.md) and give the file as `weights`,"
            f" or use the {DEFAULT_NETWORK} network"
        )
    if weights is None:
        return path
    held = load_network(path).architecture
    if held.predicts:
        raise InputError(f"{path} holds a predictor, which does not interpolate: give it as `predictor_weights`")
    if network not in (DEFAULT_NETWORK, held.network):
        raise InputError(f"`network` is {network}, but {path} holds the {held.network} network")
    return path


def load_predictor(path: Path | None) -> A2OF:
    """For the setting `predictor_weights`. None gives the shipped one."""
    network = load_network(path or SHIPPED_PREDICTOR)
    if not network.predicts:
        raise InputError(f"{path} holds an interpolator, which does not predict: give it as `weights`")
    return network


def load_network(path: Path = SHIPPED_WEIGHTS) -> A2OF:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read weights from {path}: {error}") from error
    if metadata.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path} is not an a2of-stream weights file of format version {FORMAT_VERSION}")
    try:
        network = build_network(Architecture.model_validate_json(metadata["architecture"]))
        load_state(network, tensors)
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"the weights in {path} do not fit the architecture that its metadata names") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"the weights in {path} hold values that are not finite")
    return network.eval().requires_grad_(False)


def load_state(network: A2OF, tensors: dict[str, Tensor]) -> None:
    zeros = {key: torch.zeros_like(x) for key, x in network.state_dict().items() if key.startswith(OPTIONAL_HEADS)}
    network.load_state_dict(zeros | tensors)


def save_network(network: A2OF, path: Path) -> None:
    metadata = {"format_version": FORMAT_VERSION, "architecture": network.architecture.model_dump_json()}
    write_atomically(path, save({key: value.contiguous() for key, value in network.state_dict().items()}, metadata))
