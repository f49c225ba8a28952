"""INT8 as quantise and dequantise nodes, in the form that CPUs want or the one that TensorRT does.

|             | CPU                          | TensorRT                           |
| activations | uint8, with a zero point     | int8, symmetric                    |
| quantised   | inputs, and conv results too | inputs only                        |
| biases      | int32                        | float                              |
| scales      | FP32                         | exact in FP16, which they become   |
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import NodeProto, helper, numpy_helper

from edgepest.export.equalise import input_gains
from edgepest.export.layers import Layer, Topology, set_nodes
from edgepest.export.ranges import Ranges

_SMALLEST_SCALE = 1e-8
_INT32_ROOM = 2**30


def _mean_shift(layer: Layer, error: NDArray[np.float32], means: NDArray[np.float32]) -> NDArray[np.float32]:
    """What the rounding of its weights adds to each of a layer's outputs, on average."""
    error = np.moveaxis(error, layer.output_axis, 0)
    by_channel = error.reshape(layer.groups, len(error) // layer.groups, error.shape[1], -1).sum(3)
    shift: NDArray[np.float32] = (by_channel * means.reshape(layer.groups, 1, -1)).sum(2).ravel()
    return shift


class _Rewriter:
    def __init__(self, topology: Topology, ranges: Ranges, for_tensorrt: bool) -> None:
        self.topology, self.ranges, self.for_tensorrt = topology, ranges, for_tensorrt
        self.scales: dict[str, NDArray[np.float32]] = {}
        self.gains = input_gains(topology, ranges.peaks)
        self.first: list[NodeProto] = []
        self.after: dict[str, list[NodeProto]] = {}

    def usable(self, scale: ArrayLike) -> NDArray[np.float32]:
        if self.for_tensorrt:
            return np.asarray(np.maximum(scale, np.finfo(np.float16).tiny).astype(np.float16), np.float32)
        return np.asarray(np.maximum(scale, _SMALLEST_SCALE), np.float32)

    def constant(self, name: str, value: NDArray[np.generic]) -> str:
        self.topology.model.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def dequantised(
        self, name: str, values: NDArray[np.generic], scale: NDArray[np.float32], axis: int
    ) -> str:
        inputs = [
            self.constant(f"{name}.q", values),
            self.constant(f"{name}.scale", scale),
            self.constant(f"{name}.zero", np.zeros(len(scale), values.dtype)),
        ]
        self.first.append(helper.make_node("DequantizeLinear", inputs, [name], name=name, axis=axis))
        return name

    def activations(self, names: list[str]) -> None:
        """Put these tensors on one grid."""
        ends = np.array([self.ranges.limits[name] for name in names])
        low, high = min(ends.min(), 0), max(ends.max(), 0)
        scale = self.usable(max(-low, high) / 127 if self.for_tensorrt else (high - low) / 255)
        zero = np.array(0, np.int8) if self.for_tensorrt else np.array(round(-low / float(scale)), np.uint8)
        grid = [self.constant(f"{names[0]}.scale", scale), self.constant(f"{names[0]}.zero", zero)]
        for name in names:
            self.scales[name] = scale
            self.after[name], source = [], name
            if name in self.gains:
                gains, source = self.constant(f"{name}.gains", self.gains[name]), f"{name}.evened"
                self.after[name].append(helper.make_node("Mul", [name, gains], [source], name=source))
            self.after[name] += [
                helper.make_node("QuantizeLinear", [source, *grid], [f"{name}.q"], name=f"{name}.q"),
                helper.make_node("DequantizeLinear", [f"{name}.q", *grid], [f"{name}.dq"], name=f"{name}.dq"),
            ]

    def weights(self, layer: Layer) -> None:
        weight, means = numpy_helper.to_array(layer.weight), self.ranges.means[layer.name]
        if (gains := self.gains.get(layer.input)) is not None:
            weight, means = weight / gains[:, None], means * gains
        others = tuple(axis for axis in range(weight.ndim) if axis != layer.output_axis)
        scale = self.usable(np.abs(weight).max(others) / 127)
        place = self.topology.bias(layer)
        if place:
            node, slot = place
            bias = numpy_helper.to_array(self.topology.constants[node.input[slot]])
            # A dead channel has tiny weights and an ordinary bias, which must still fit in 32 bits.
            scale = self.usable(np.maximum(scale, np.abs(bias) / (self.scales[layer.input] * _INT32_ROOM)))
        steps = np.expand_dims(scale, others)
        whole = np.round(weight / steps).clip(-127, 127).astype(np.int8)
        layer.node.input[1] = self.dequantised(f"{layer.name}.weight", whole, scale, layer.output_axis)
        if place:
            # Pooling averages random error away but keeps a constant one, so take that out of the bias.
            bias = bias - _mean_shift(layer, whole * steps - weight, means)
            if node is layer.node and not self.for_tensorrt:
                step = scale * self.scales[layer.input]
                counts = np.round(bias / step).astype(np.int32)
                node.input[slot] = self.dequantised(f"{layer.name}.bias", counts, step, 0)
            else:
                node.input[slot] = self.constant(f"{layer.name}.bias", bias.astype(np.float32))

    def finish(self, float_layers: Collection[str]) -> None:
        nodes = self.first
        for node in self.topology.model.graph.node:
            # A float layer's weights have not been divided by the gains of an input that it shares.
            if not (node.name in float_layers and node.input[0] in self.gains):
                node.input[:] = [f"{name}.dq" if name in self.after else name for name in node.input]
            nodes += [node, *(added for name in node.output for added in self.after.get(name, []))]
        set_nodes(self.topology.model, nodes)


def quantise(topology: Topology, ranges: Ranges, float_layers: Collection[str], for_tensorrt: bool) -> None:
    """Change the model in place."""
    rewriter = _Rewriter(topology, ranges, for_tensorrt)
    layers = [layer for layer in topology.layers if layer.name not in float_layers]
    if for_tensorrt:
        grids = [[name] for name in dict.fromkeys(layer.input for layer in layers)]
    else:
        tensors = topology.quantised_tensors(layers)
        grids = [sorted(group.intersection(tensors)) for group in topology.scale_sharers(tensors)]
    for names in grids:
        rewriter.activations(names)
    for layer in layers:
        rewriter.weights(layer)
    rewriter.finish(float_layers)
