"""A graph as ONNX, with fixed shapes. Its precision is that of the graph's weights."""

import logging
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from a2of_stream.engine.backends.export import export

OPSET = 18  # the newest whose GridSample every TensorRT 10 reads


def to_onnx(graph: nn.Module, inputs: Sequence[Tensor]) -> bytes:
    from onnxscript import optimizer  # late: it is slow to import

    for name in ("torch.onnx", "onnxscript"):  # they list the operators that they lack, or do not fold
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            export(graph, inputs), (), dynamo=True, opset_version=OPSET, optimize=False, verbose=False
        )
        assert program is not None
        optimizer.optimize(program.model)  # torch 2.5 does not, and TensorRT cannot read the sequences that it leaves
    return program.model_proto.SerializeToString()
