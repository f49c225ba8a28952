"""Deliberately wrong copies of a graph, which stand for what a faulty engine or kernel computes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgepest.export.emulation import emulate
from edgepest.export.layers import element_types, set_nodes


def insert_operator(model, tensor_name, operator, constant, **attributes):
    """Make every reader of `tensor_name` see `operator(tensor, constant)`."""
    constant = np.asarray(constant)
    if constant.dtype.kind == "f":
        element_type = element_types(model)[tensor_name]
        constant = constant.astype(helper.tensor_dtype_to_np_dtype(element_type))
    model.graph.initializer.append(numpy_helper.from_array(constant, "fault.constant"))
    nodes = list(model.graph.node)
    index = next(index for index, node in enumerate(nodes) if tensor_name in node.output)
    nodes[index].output[list(nodes[index].output).index(tensor_name)] = "fault.input"
    fault = helper.make_node(operator, ["fault.input", "fault.constant"], [tensor_name], **attributes)
    set_nodes(model, [*nodes[: index + 1], fault, *nodes[index + 1 :]])


def find_pixels(model):
    return next(
        node.output[0] for node in model.graph.node if "images" in node.input and node.op_type == "Cast"
    )


def find_middle_layer(model):
    """Return the output of the middle residual block."""
    constants = {constant.name for constant in model.graph.initializer}
    sums = [node for node in model.graph.node if node.op_type == "Add" and not constants & set(node.input)]
    return sums[(len(sums) - 1) // 2].output[0]


def compute_tensor(model, tensor_name, inputs):
    copy = onnx.load_from_string(model.SerializeToString())
    copy.graph.output.append(helper.make_empty_tensor_value_info(tensor_name))
    return emulate(copy).infer(inputs)[tensor_name]


def swap_channels(model, inputs):
    insert_operator(model, find_pixels(model), "Gather", [2, 1, 0], axis=3)


def scale_layer(model, inputs):
    """Imitate a wrong quantization scale."""
    insert_operator(model, find_middle_layer(model), "Mul", 1.5)


def zero_layer(model, inputs):
    insert_operator(model, find_middle_layer(model), "Mul", 0.0)


def perturb_layer(model, inputs):
    """Scale each channel by a random factor with a standard deviation of 30%."""
    layer = find_middle_layer(model)
    channel_count = compute_tensor(model, layer, inputs[:1]).shape[1]
    insert_operator(model, layer, "Mul", np.random.default_rng(0).normal(1, 0.3, (channel_count, 1, 1)))


def saturate_layer(model, inputs, clipped_fraction=0.1):
    """Clip the largest of a layer's positive outputs."""
    layer = find_middle_layer(model)
    values = compute_tensor(model, layer, inputs[:8])
    insert_operator(model, layer, "Min", np.quantile(values[values > 0], 1 - clipped_fraction))


def scale_embedding(model, inputs):
    insert_operator(model, "embedding", "Mul", 1.2)


def reverse_scores(model, inputs):
    label_count = compute_tensor(model, "scores", inputs[:1]).shape[1]
    insert_operator(model, "scores", "Gather", np.arange(label_count)[::-1], axis=1)


def scale_density(model, factor):
    """Change the `density` output alone, and not the scores that the graph derives from it."""
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["fault.density" if name == "density" else name for name in names]
    model.graph.initializer.append(numpy_helper.from_array(np.float32(factor), "fault.factor"))
    model.graph.node.append(helper.make_node("Mul", ["fault.density", "fault.factor"], ["density"]))


def lower_density(model, inputs):
    scale_density(model, 0.9)


def raise_density(model, inputs):
    scale_density(model, 1.1)


COMMON_FAULTS = (
    swap_channels,
    scale_layer,
    zero_layer,
    perturb_layer,
    saturate_layer,
    scale_embedding,
    reverse_scores,
)
COUNTER_FAULTS = (*COMMON_FAULTS, lower_density, raise_density)


def start_broken_graph(path, fault, inputs):
    """Return a back end that runs the graph at `path` with `fault`, rounding as a GPU would."""
    model = onnx.load(path)
    fault(model, inputs)
    return emulate(model)
