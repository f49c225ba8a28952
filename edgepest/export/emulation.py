"""Run a GPU's graph on the CPU, with FP16's rounding and overflow.

Given the graph as it is, ONNX Runtime would compute in FP32 throughout and hide both.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgepest.export.fp16 import FLOAT, HALF
from edgepest.export.layers import element_types, set_nodes
from edgepest.runtime.backends.onnx_runtime import OnnxRuntime

# These only move numbers, except the last, whose result a GPU never forms: it multiplies the integers.
_EXACT = {"Reshape", "Transpose", "Slice", "Squeeze", "Concat", "Pad", "Relu", "MaxPool", "DequantizeLinear"}


def emulate(graph: Path | onnx.ModelProto) -> OnnxRuntime:
    """Compute each operator in FP32 and round its result to FP16. A model that is passed in is used up."""
    model = onnx.load(graph) if isinstance(graph, Path) else graph
    halves = {name for name, kind in element_types(model).items() if kind == HALF}
    for constant in model.graph.initializer:
        if constant.data_type == HALF:
            values = numpy_helper.to_array(constant).astype(np.float32)
            constant.CopyFrom(numpy_helper.from_array(values, constant.name))
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for slot, name in enumerate(list(node.output)):
            if name not in halves or node.op_type in _EXACT:
                continue
            if node.op_type == "Cast":
                next(attribute for attribute in node.attribute if attribute.name == "to").i = FLOAT
            node.output[slot] = f"{name}.exact"
            nodes.append(helper.make_node("Cast", [f"{name}.exact"], [f"{name}.rounded"], to=HALF))
            nodes.append(helper.make_node("Cast", [f"{name}.rounded"], [name], to=FLOAT))
    set_nodes(model, nodes)
    return OnnxRuntime(model.SerializeToString(), integer_kernels=False)
