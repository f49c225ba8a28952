import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from support import edgepest, leaf

from edgepest.core import reference
from edgepest.core.folder import ModelFolder, creating
from edgepest.core.images import Size
from edgepest.export import entropy, fp16, package, ranges
from edgepest.export.emulation import emulate
from edgepest.export.graphs import make_graph
from edgepest.export.layers import Topology, element_types
from edgepest.export.lint import tensorrt_faults
from edgepest.export.onnx_graph import write_fp32
from edgepest.export.recipes import CalibrationRecipe
from edgepest.models.catalogue import Architecture, load_network


@pytest.mark.parametrize("graph", ["fp16", "int8-tensorrt"])
def test_gpu_graphs_are_gated_half_precision_and_clean(exported, graph):
    folder = ModelFolder.open(exported)
    (gate,) = [
        gate for gate in folder.manifest.gates if (gate.graph, gate.backend) == (graph, "cpu-emulation")
    ]
    assert gate.passed and gate.views >= 1000 and gate.device
    model = onnx.load(folder.file(graph))
    types, convs = element_types(model), [node for node in model.graph.node if node.op_type == "Conv"]
    assert tensorrt_faults(model) == [] and {types[node.output[0]] for node in convs} == {TensorProto.FLOAT16}
    assert [types[output.name] for output in model.graph.output] == [TensorProto.FLOAT] * 2
    quantised = {node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    assert bool(quantised) == (graph != "fp16") and not quantised & {node.output[0] for node in convs}


def test_a_graph_that_overflows_fp16_keeps_those_layers_in_fp32(trained, leaves, tmp_path):
    source = ModelFolder.open(trained)
    network, (inputs, _) = load_network(source), reference.read(source.file("reference"))
    block = network.backbone.layer1[0]
    with torch.no_grad():  # the same function, with one activation 100,000 times as large
        block.bn1.weight *= 1e5
        block.bn1.bias *= 1e5
        block.conv2.weight /= 1e5
    with creating(tmp_path / "hot", source.manifest.model_copy(update={"files": {}, "gates": []})) as folder:
        package.fill(folder, network, inputs)
    careless = onnx.load(folder.file("fp32"))
    with np.errstate(over="ignore"):
        fp16.halve(careless, [])
    assert not np.isfinite(emulate(careless).infer(inputs)["embedding"]).all()

    assert "kept in FP32 against overflow" in edgepest("export", folder.path, leaves, "--for", "jetson").err
    folder = ModelFolder.open(folder.path)
    assert not folder.has("int8-cpu") and "openvino" not in {gate.backend for gate in folder.manifest.gates}
    for graph in ("fp16", "int8-tensorrt"):
        model = onnx.load(folder.file(graph))
        types = element_types(model)
        kinds = [types[node.output[0]] for node in model.graph.node if node.op_type == "Conv"]
        assert kinds.count(TensorProto.FLOAT) == 2 and len(kinds) > 8
        assert all(gate.passed for gate in folder.manifest.gates if gate.graph == graph)


def replace_constant(model, name, change):
    constant = Topology(model).constants[name]
    constant.CopyFrom(numpy_helper.from_array(np.asarray(change(numpy_helper.to_array(constant))), name))


def first(model, operator):
    return next(node for node in model.graph.node if node.op_type == operator)


def unsigned(model):
    replace_constant(model, first(model, "QuantizeLinear").input[2], lambda zero: zero.astype(np.uint8))


def shifted(model):
    replace_constant(model, first(model, "QuantizeLinear").input[2], lambda zero: zero + np.int8(3))


def negative_scale(model):
    replace_constant(model, first(model, "QuantizeLinear").input[1], lambda scale: -scale)


def fp32_scale(model):
    replace_constant(model, first(model, "QuantizeLinear").input[1], lambda scale: scale.astype(np.float32))


def per_channel_activation(model):
    for name in first(model, "QuantizeLinear").input[1:]:
        replace_constant(model, name, lambda value: value.repeat(3))


def wrong_axis(model):
    first(model, "DequantizeLinear").attribute[0].i = 1


def too_new_operator(model):
    first(model, "Relu").op_type = "Gelu"


def too_new_opset(model):
    model.opset_import[0].version = 21


def transposed_before_cast(model):
    first(model, "Cast").input[0] = "moved"
    model.graph.node.insert(0, helper.make_node("Transpose", ["images"], ["moved"], perm=[0, 1, 2, 3]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (unsigned, "uint8, not int8"),
        (shifted, "zero point is not 0"),
        (negative_scale, "not above 0"),
        (fp32_scale, "not valid ONNX"),
        (per_channel_activation, "scale for each channel"),
        (wrong_axis, "not along the output channels"),
        (too_new_operator, "Gelu"),
        (too_new_opset, "opset 21"),
        (transposed_before_cast, "uint8 before the cast"),
    ],
)
def test_the_lint_finds(exported, spoil, message):
    model = onnx.load(ModelFolder.open(exported).file("int8-tensorrt"))
    spoil(model)
    assert message in tensorrt_faults(model)[0]


def test_the_lint_refuses_the_cpu_form(exported):
    faults = " ".join(tensorrt_faults(onnx.load(ModelFolder.open(exported).file("int8-cpu"))))
    assert "int32, not int8" in faults and "uint8, not int8" in faults


def test_entropy_clips_a_stray_value_and_keeps_a_full_range():
    values = np.abs(np.random.default_rng(0).normal(size=200_000))
    counts = np.histogram([*values, 40], entropy.BINS, (0, 40))[0].astype(float)
    assert 3 < 40 * entropy.best_share(counts) < 8
    assert entropy.best_share(np.full(entropy.BINS, 100.0)) == 1


def test_a_transformer_reads_its_batch_size_after_the_cast(tmp_path):
    write_fp32(Architecture.named("test_vit").build(2), Size(160, 160), tmp_path / "vit.onnx")
    assert tensorrt_faults(onnx.load(tmp_path / "vit.onnx")) == []


@pytest.mark.parametrize("graph", ["int8-cpu", "int8-tensorrt"])
def test_int8_copes_with_a_transformers_loud_channel(tmp_path, graph):
    torch.manual_seed(0)
    network = Architecture.named("test_vit").build(2)
    with torch.no_grad():  # the same function, with one channel 30 times as loud
        for block in network.backbone.blocks:
            block.mlp.fc1.weight *= 10
            block.norm2.weight[0] *= 30
            block.mlp.fc1.weight[:, 0] /= 30
    path, inputs = tmp_path / "vit.onnx", np.stack([leaf("severe", seed)[:160, :160] for seed in range(4)])
    write_fp32(network, Size(160, 160), path)
    measured = ranges.measure(path, lambda: inputs, CalibrationRecipe(method="minmax"))
    model, _ = make_graph(graph, onnx.load(path), measured)
    assert not first(model, "Conv").input[0].endswith(".dq")  # the patch embedding
    exact, rounded = (emulate(m).infer(inputs)["embedding"] for m in (path, model))
    assert np.abs(rounded - exact).mean() < 0.03 * np.abs(exact).mean()
