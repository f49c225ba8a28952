"""A graph in FP16, with whatever would overflow it kept in FP32."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgepest.core.manifest import FP32_MARK
from edgepest.export.layers import Topology, element_types, set_nodes

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
SAFE_MAGNITUDE = 65504 / 4
"""FP16's largest number, with room for pictures livelier than the calibration set."""
_FP32_BY_DEFINITION = ("Resize", "Range", "Constant", "ConstantOfShape")


def overflowing(topology: Topology, magnitudes: Mapping[str, NDArray[np.float32]]) -> list[str]:
    """The nodes that read or write a number too large for FP16."""
    hot = {name for name, magnitude in magnitudes.items() if not magnitude <= SAFE_MAGNITUDE}
    for name, constant in topology.constants.items():
        if (
            constant.data_type == FLOAT
            and np.abs(numpy_helper.to_array(constant)).max(initial=0) > SAFE_MAGNITUDE
        ):
            hot.add(name)
    return [node.name for node in topology.model.graph.node if hot.intersection([*node.input, *node.output])]


def _final_nodes(topology: Topology) -> set[str]:
    """The classifier and what follows it. They cost nothing, and small probabilities matter to tiling."""
    final: set[str] = set()
    waiting = [topology.classifier] if topology.classifier else []
    while waiting:
        final.add((node := waiting.pop()).name)
        waiting += topology.readers[node.output[0]]
    return final


def halve(model: onnx.ModelProto, fp32_nodes: Collection[str]) -> None:
    """Convert in place. The graph's inputs and outputs keep their types."""
    topology, graph = Topology(model), model.graph
    types = {name: kind for name, kind in element_types(model).items() if kind == FLOAT}
    kept = {*fp32_nodes, *_final_nodes(topology)}
    outputs = {output.name for output in graph.output}
    nodes: list[NodeProto] = []
    given = (*topology.constants, *(value.name for value in graph.input))
    versions: dict[tuple[str, int], str] = {(name, FLOAT): name for name in given}

    def as_type(name: str, kind: int, called: str = "") -> str:
        if (name, kind) not in versions:
            new = versions[name, kind] = called or f"{name}.as_{'half' if kind == HALF else 'float'}"
            if name in topology.constants:
                values = numpy_helper.to_array(topology.constants[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, new))
            else:
                source = versions[name, FLOAT if kind == HALF else HALF]
                nodes.append(helper.make_node("Cast", [source], [new], name=new + ".cast", to=kind))
        return versions[name, kind]

    for node in graph.node:
        kind = FLOAT if node.name in kept or node.op_type in _FP32_BY_DEFINITION else HALF
        node.input[:] = [as_type(name, kind) if name in types else name for name in node.input]
        if node.op_type == "Cast" and node.output[0] in types:
            next(attribute for attribute in node.attribute if attribute.name == "to").i = kind
        if node.name in kept and node.output[0] in types:
            node.name += FP32_MARK
        nodes.append(node)
        for slot, name in enumerate(list(node.output)):
            if name in types:
                node.output[slot] = versions[name, kind] = name if kind == FLOAT else f"{name}.half"
                if name in outputs:
                    as_type(name, FLOAT, called=name)
    set_nodes(model, nodes)
