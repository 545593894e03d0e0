"""A graph as ONNX, with fixed shapes. Its precision is that of the graph's weights."""

import logging
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

OPSET = 18  # the newest whose GridSample every TensorRT 10 reads


def to_onnx(graph: nn.Module, inputs: Sequence[Tensor]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it lacks
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(graph, tuple(inputs), dynamo=True, opset_version=OPSET, verbose=False)
    assert program is not None
    return program.model_proto.SerializeToString()
