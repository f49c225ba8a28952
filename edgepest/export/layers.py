"""The layers of an FP32 graph that INT8 can speed up, and the tensors around them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import onnx
from onnx import NodeProto, TensorProto

_PASS_VALUES_ON = ("Concat", "MaxPool")


def attribute_of(node: NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return types | {constant.name: constant.data_type for constant in graph.initializer}


def set_nodes(model: onnx.ModelProto, nodes: list[NodeProto]) -> None:
    """Replace a graph's nodes, and drop the constants and type notes that may no longer hold."""
    graph, used = model.graph, {name for node in nodes for name in node.input}
    constants = [constant for constant in graph.initializer if constant.name in used]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))


def joined(tensors: Iterable[str], links: Iterable[NodeProto]) -> list[set[str]]:
    """The distinct sets that `tensors` fall into, when each link joins its inputs and its output."""
    groups: dict[str, set[str]] = {}
    for node in links:
        group = set().union(*(groups.get(name, {name}) for name in (*node.input, node.output[0])))
        groups.update(dict.fromkeys(group, group))
    found = (groups.get(name, {name}) for name in tensors)
    return list({min(group): group for group in found}.values())


@dataclass(frozen=True)
class Layer:
    node: NodeProto
    weight: TensorProto

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def input(self) -> str:
        return str(self.node.input[0])

    @property
    def groups(self) -> int:
        return attribute_of(self.node, "group", 1)

    @property
    def output_axis(self) -> int:
        """The weight's axis of output channels."""
        return 0 if self.node.op_type == "Conv" or attribute_of(self.node, "transB", 0) else 1


class Topology:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self.readers[name].append(node)
        weighted = [
            Layer(node, self.constants[node.input[1]])
            for node in model.graph.node
            if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in self.constants
        ]
        products = [layer.node for layer in weighted if layer.node.op_type != "Conv"]
        self.classifier = products[-1] if products else None
        self.layers = [layer for layer in weighted if self._is_worth_int8(layer)]

    def _is_worth_int8(self, layer: Layer) -> bool:
        """The classifier and a patch embedding cost almost nothing, and lose most.

        The first's error goes straight into the scores. The second's is magnified by the normalisation
        after it wherever a patch is plain, as most of a leaf is.
        """
        if layer.node.op_type != "Conv":
            return layer.node is not self.classifier and len(layer.weight.dims) == 2
        if layer.weight.dims[0] == 1 and list(layer.weight.dims[2:]) == [1, 1]:  # a counter's last
            return False
        reads_picture = layer.groups == 1 and layer.weight.dims[1] == 3
        return not reads_picture or self.result(layer) != layer.node.output[0]

    def result(self, layer: Layer) -> str:
        """A layer's output, after the ReLU or clip that runtimes fuse into it."""
        readers = self.readers[layer.node.output[0]]
        fused = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
        return str((readers[0] if fused else layer.node).output[0])

    def quantised_tensors(self, layers: Iterable[Layer]) -> list[str]:
        """Each layer's input, and each convolution's result, without which ONNX Runtime runs it in float."""
        names: list[str] = []
        for layer in layers:
            names += [layer.input, self.result(layer)] if layer.node.op_type == "Conv" else [layer.input]
        return list(dict.fromkeys(names))

    def scale_sharers(self, tensors: Iterable[str]) -> list[set[str]]:
        """Group the tensors that only pooling or joining separates: on one scale, they stay in integers."""
        return joined(tensors, [node for node in self.model.graph.node if node.op_type in _PASS_VALUES_ON])

    def bias(self, layer: Layer) -> tuple[NodeProto, int] | None:
        """The node and input slot that hold a layer's bias."""
        if len(layer.node.input) > 2 and layer.node.input[2] in self.constants:
            return layer.node, 2
        readers = self.readers[layer.node.output[0]]
        if layer.node.op_type == "MatMul" and len(readers) == 1 and readers[0].op_type == "Add":
            for slot, name in enumerate(readers[0].input):
                if name in self.constants and list(self.constants[name].dims) == [layer.weight.dims[1]]:
                    return readers[0], slot
        return None
