import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file, save_file

from a2of_stream.engine.backends.onnx_export import to_onnx
from a2of_stream.engine.graphs import Graphs
from a2of_stream.errors import InputError
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.weights import (
    OPTIONAL_HEADS,
    SHIPPED_WEIGHTS,
    build_network,
    choose_weights,
    load_network,
    save_network,
)
from a2of_stream.packets import FrameFormat

ARCHITECTURES = {
    "realtime": Architecture(masks="scalar", fusion="slim"),
    "realtime with the published PWC-Net": Architecture(pwc="published", fusion="light"),
    "paper": Architecture(network="paper", width=0.125),
    "paper with PWC-Net": Architecture(network="paper", width=0.125, pwc="small", masks="linear"),
}


def stirred(name):
    """Output layers start at zero, which would hide all that comes before them."""
    torch.manual_seed(0)
    network = build_network(ARCHITECTURES[name]).requires_grad_(False)
    for weight in network.parameters():
        if not weight.any():
            weight.normal_(std=0.001)
    return network


def inputs(graphs):
    """Of the pair's graph, and the first of the other, for two new frames."""
    generator = torch.Generator().manual_seed(1)
    frame0 = torch.randint(100, 160, graphs.frame_format, generator=generator, dtype=torch.uint8)
    whole = torch.randint(3, (1, 4, *graphs.padded_size), generator=generator) / torch.tensor([1, 1, 2, 2]).view(
        4, 1, 1
    )
    before = torch.cat([(whole / 2).floor(), whole])
    return (frame0, frame0.roll(2, 1), whole), (whole, before, torch.tensor([[0.25, 0], [0.7, 1]]).view(2, 2, 1, 1))


def run(graphs):
    pair, between = inputs(graphs)
    return graphs.between(*between, *graphs.pair(*pair))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_network_survives_its_file_and_half_precision(name, channels, tmp_path):
    network, frame_format = stirred(name), FrameFormat(37, 50, channels)
    save_network(network, tmp_path / "w")
    loaded = load_network(tmp_path / "w")
    assert loaded.architecture == network.architecture
    frames, half = (run(Graphs(*x))[0] for x in [(network, frame_format, "float32"), (loaded, frame_format, "float16")])
    assert frames.shape == (2, *frame_format) and (frames.float() - half).abs().mean() < 0.5


def test_the_paper_network_exports():
    graphs = Graphs(stirred("paper"), FrameFormat(32, 32, 3), "float32")
    pair, between = inputs(graphs)
    given = *between, *graphs.pair(*pair)
    session = onnxruntime.InferenceSession(to_onnx(graphs.between, given))
    frames = session.run(None, {port.name: x.contiguous().numpy() for port, x in zip(session.get_inputs(), given)})[0]
    assert np.abs(frames - run(graphs)[0].float().numpy()).max() <= 1


def test_paper_without_weights_is_an_error(tmp_path):
    assert choose_weights("realtime", None) == SHIPPED_WEIGHTS
    with pytest.raises(InputError, match="ships without weights"):
        choose_weights("paper", None)
    with pytest.raises(InputError, match="holds the realtime network"):
        choose_weights("paper", SHIPPED_WEIGHTS)
    save_network(stirred("paper"), tmp_path / "w")
    assert choose_weights("paper", tmp_path / "w") == choose_weights("realtime", tmp_path / "w") == tmp_path / "w"


@pytest.mark.parametrize(("fusion", "down", "out"), [("full", 4, 3), ("light", 2, 1)])
def test_weights_of_the_larger_sizes_open_whole(fusion, down, out, tmp_path):
    kernels = {
        "fine.net.down.0": (48, 32, 4, 4),
        "fine.out.0": (16, 32, 3, 3),
        "refine.down.0": (48, 32, down, down),
        "refine.hint": (48, 32, 1, 1),
        "refine.middle.0.conv": (48, 48, 3, 3),
        "refine.middle.1.conv": (48, 48, 3, 3),
        "refine.up.0": (128, 48, 1, 1),
        "refine_out.0": (24, 32, out, out),
    }
    tensors = {name: x for name, x in load_file(SHIPPED_WEIGHTS).items() if not name.startswith(OPTIONAL_HEADS)}
    for name, shape in kernels.items():
        tensors |= {f"{name}.weight": torch.rand(shape), f"{name}.bias": torch.rand(shape[0])}
    architecture = '{"network":"realtime","masks":"anisotropic","pwc":null,"width":1.0,"fusion":"' + fusion + '"}'
    save_file(tensors, tmp_path / "w", {"format_version": "1", "architecture": architecture})
    loaded = load_network(tmp_path / "w").state_dict()
    assert all(torch.equal(loaded[name], tensor) for name, tensor in tensors.items())


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "format version"),
        ({"format_version": "1", "architecture": '{"network": "paper", "width": 0.125}'}, "do not fit"),
        ({"format_version": "1", "architecture": '{"network": "paper", "width": 1000}'}, "do not fit"),
    ],
)
def test_a_foreign_file_is_refused(metadata, message, tmp_path):
    save_file(load_file(SHIPPED_WEIGHTS), tmp_path / "w", metadata)
    with pytest.raises(InputError, match=message):
        load_network(tmp_path / "w")


def test_weights_without_the_colour_and_error_heads_open_with_them_at_zero(tmp_path):
    shipped = load_network()
    metadata = {"format_version": "1", "architecture": shipped.architecture.model_dump_json()}
    tensors = {name: x for name, x in shipped.state_dict().items() if not name.startswith(OPTIONAL_HEADS)}
    save_file(tensors, tmp_path / "w", metadata)
    loaded = load_network(tmp_path / "w").state_dict()
    assert all(torch.equal(x, tensors.get(name, x * 0)) for name, x in loaded.items()) and len(loaded) > len(tensors)
    del tensors["refine_out.0.bias"]
    save_file(tensors, tmp_path / "w", metadata)
    with pytest.raises(InputError, match="do not fit"):
        load_network(tmp_path / "w")
