"""What TensorRT's parser refuses in a graph, and what it accepts and then computes wrongly."""

from collections.abc import Iterator

import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from edgepest.export.layers import Layer, Topology, attribute_of, element_types

_NEWEST_OPSET = 20  # early TensorRT 10 parsers stop there


def _quantisation_faults(node: NodeProto, topology: Topology, types: dict[str, int]) -> Iterator[str]:
    integers = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
    if types.get(integers) != TensorProto.INT8:
        yield f"its integers are {TensorProto.DataType.Name(types.get(integers, 0)).lower()}, not int8"
    if any(name not in topology.constants for name in node.input[1:]):
        yield "its scale or zero point is not a constant"
        return
    scale, *zero = (numpy_helper.to_array(topology.constants[name]) for name in node.input[1:])
    if zero and zero[0].any():
        yield "its zero point is not 0"
    if not (scale > 0).all():
        yield "a scale is not above 0"
    if scale.size == 1:
        return
    weight = topology.constants.get(node.input[0])
    if weight is None:
        yield "an activation has a scale for each channel"
        return
    for reader in topology.readers[node.output[0]]:
        if attribute_of(node, "axis", 1) % len(weight.dims) != Layer(reader, weight).output_axis:
            yield "its weight scales are not along the output channels"


def tensorrt_faults(model: onnx.ModelProto) -> list[str]:
    try:
        onnx.checker.check_model(model, full_check=True)  # also finds mixed types and operators too new
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return [f"it is not valid ONNX: {str(error).strip().splitlines()[0]}"]
    faults = [
        f"it needs opset {used.version} of '{used.domain or 'ai.onnx'}'"
        for used in model.opset_import
        if used.domain not in ("", "ai.onnx") or used.version > _NEWEST_OPSET
    ]
    topology, types = Topology(model), element_types(model)
    for node in model.graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            faults += [f"{node.name}: {fault}" for fault in _quantisation_faults(node, topology, types)]
        elif node.op_type == "Resize" and attribute_of(node, "antialias", 0):
            faults.append(f"{node.name}: it resizes with antialiasing")
        elif node.op_type != "Cast" and TensorProto.UINT8 in map(types.get, node.input):
            faults.append(f"{node.name}: it works on uint8 before the cast")
    return faults
