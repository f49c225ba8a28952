"""Even out the channels of each activation, without changing what the graph computes.

INT8 has one scale for a whole activation, so a loud channel leaves the quiet ones few levels. Dividing a
channel where it is written and multiplying it where it is read moves that spread into the weights.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from edgepest.export.layers import Layer, Topology, joined

_KEEP_CHANNEL_SCALE = ("Relu", "Add", "MaxPool")
_QUIETEST = 0.03
"""A channel that calibration hardly woke may be loud in the field, so it is raised only so far."""


@dataclass(frozen=True)
class Stream:
    """Tensors whose channels scale together, with nothing but convolutions at their ends."""

    writers: list[Layer]
    readers: list[Layer]


def streams(topology: Topology) -> list[Stream]:
    graph = topology.model.graph
    links = [node for node in graph.node if node.op_type in _KEEP_CHANNEL_SCALE]
    # A constant that two layers share cannot be scaled for one of them.
    convs = {
        layer.name: layer
        for layer in topology.layers
        if layer.node.op_type == "Conv"
        and all(
            name in topology.constants and len(topology.readers[name]) == 1 for name in layer.node.input[1:]
        )
    }
    found = []
    for tensors in joined([layer.input for layer in convs.values()], links):
        writers = [layer for layer in convs.values() if layer.node.output[0] in tensors]
        written = {node.output[0] for node in (*links, *(layer.node for layer in writers))}
        users = [node for name in tensors for node in topology.readers[name]]
        closed = all(node.name in convs or node.op_type in _KEEP_CHANNEL_SCALE for node in users)
        if closed and tensors <= written and len({layer.weight.dims[0] for layer in writers}) == 1:
            found.append(Stream(writers, [layer for layer in convs.values() if layer.input in tensors]))
    return found


def _multiply(constant: TensorProto, factors: NDArray[np.float32]) -> None:
    """`factors` covers the constant's leading axes."""
    values = numpy_helper.to_array(constant)
    scaled = values * factors.reshape(factors.shape + (1,) * (values.ndim - factors.ndim))
    constant.CopyFrom(numpy_helper.from_array(scaled.astype(np.float32), constant.name))


def equalise(topology: Topology, peaks: Mapping[str, NDArray[np.float32]]) -> None:
    """Change the model in place. `peaks` has the largest magnitude in each channel of each layer's input."""
    for stream in streams(topology):
        peak = np.max([peaks[layer.name] for layer in stream.readers], axis=0)
        if not peak.any():
            continue
        # Depthwise weights have a scale for each channel and take the whole spread at no cost.
        strength = 1.0 if all(layer.weight.dims[1] == 1 for layer in stream.readers) else 0.5
        loudness = np.maximum(peak / peak.max(), _QUIETEST) ** strength
        for layer in stream.writers:
            for name in layer.node.input[1:]:
                _multiply(topology.constants[name], 1 / loudness)
        for layer in stream.readers:
            groups = layer.groups
            _multiply(layer.weight, loudness.reshape(groups, -1).repeat(layer.weight.dims[0] // groups, 0))


def token_layers(topology: Topology) -> list[Layer]:
    """A transformer's linear layers. Nothing before them can take a scale, so INT8 adds a multiplication."""
    linear = {layer.name: layer for layer in topology.layers if layer.node.op_type == "MatMul"}
    return [
        layer
        for layer in linear.values()
        if all(reader.name in linear for reader in topology.readers[layer.input])
    ]


def _relative(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.maximum(values / (values.max() or 1), _QUIETEST))


def input_gains(
    topology: Topology, peaks: Mapping[str, NDArray[np.float32]]
) -> dict[str, NDArray[np.float32]]:
    """What to multiply each input of token layers by, so that it and their weights share the spread."""
    readers, gains = defaultdict(list), {}
    for layer in token_layers(topology):
        readers[layer.input].append(layer)
    for name, layers in readers.items():
        reach = np.max([_relative(np.abs(numpy_helper.to_array(one.weight)).max(1)) for one in layers], 0)
        even = np.sqrt(reach / _relative(peaks[layers[0].name]))
        gains[name] = np.asarray(even / np.median(even), np.float32)
    return gains
