"""Each deployable graph, from the FP32 one and its ranges."""

from collections.abc import Collection

import onnx

from edgepest.core.errors import GateFailed
from edgepest.export import fp16, int8
from edgepest.export.equalise import equalise
from edgepest.export.layers import Topology
from edgepest.export.lint import tensorrt_faults
from edgepest.export.ranges import Ranges
from edgepest.runtime.backends.variants import INT8_CPU_GRAPH, INT8_GPU_GRAPH


def make_graph(
    name: str, fp32: onnx.ModelProto, ranges: Ranges, float_layers: Collection[str] = ()
) -> tuple[onnx.ModelProto, list[str]]:
    """Also returns the nodes that stay in FP32 because they would overflow FP16."""
    model = onnx.ModelProto()
    model.CopyFrom(fp32)
    topology = Topology(model)
    equalise(topology, ranges.peaks)  # the ranges were measured after this
    if name == INT8_CPU_GRAPH:
        int8.quantise(topology, ranges, float_layers, for_tensorrt=False)
        return model, []
    overflowing = fp16.overflowing(topology, ranges.magnitudes)
    if name == INT8_GPU_GRAPH:
        int8.quantise(topology, ranges, {*float_layers, *overflowing}, for_tensorrt=True)
    fp16.halve(model, overflowing)
    return model, overflowing


def check_for_tensorrt(name: str, model: onnx.ModelProto) -> None:
    if faults := tensorrt_faults(model):
        raise GateFailed(
            f"TensorRT cannot be trusted with the {name} graph: {faults[0]}. Choose another model."
        )
