"""A network as an FP32 ONNX graph."""

import logging
import warnings
from pathlib import Path

import onnx
import torch

from edgepest.core.errors import BadInput
from edgepest.core.images import Size
from edgepest.core.manifest import INPUT
from edgepest.export.layers import set_nodes
from edgepest.export.streamline import streamlined
from edgepest.models.network import Network
from edgepest.runtime.backends.onnx_runtime import onnxruntime, session_options

OPSET = 19  # the first with FP16 scales, and within what TensorRT 10.3 parses


def _trace(network: Network, size: Size, path: Path) -> None:
    network = streamlined(network, size)
    for module in network.modules():
        if getattr(module, "fused_attn", False):  # TensorRT has built the fused form wrongly
            module.fused_attn = False  # type: ignore[assignment]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(2, size.height, size.width, 3, dtype=torch.uint8),),
            path,
            input_names=[INPUT],
            output_names=list(network.outputs),
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )


def _cast_first(model: onnx.ModelProto) -> None:
    """TensorRT 10 lets nothing but a cast read uint8, not even for its shape."""
    cast = next(node for node in model.graph.node if node.op_type == "Cast" and node.input[0] == INPUT)
    others = [node for node in model.graph.node if node is not cast]
    for node in others:
        if node.op_type == "Shape" and node.input[0] == INPUT:
            node.input[0] = cast.output[0]
    set_nodes(model, [cast, *others])


def _fold_constants(source: Path, target: Path) -> None:
    """Fold batch norms, scales and masks. The basic level keeps to standard ONNX operators."""
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(
        source, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
    )
    model = onnx.load(target)
    _cast_first(model)
    del model.opset_import[:]  # ONNX Runtime lists all of its own domains, used or not
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    onnx.save(model, target)


def write_fp32(network: Network, size: Size, path: Path) -> None:
    traced = path.with_name(f"traced-{path.name}")
    try:
        _trace(network, size, traced)
    except torch.onnx.OnnxExporterError as error:
        raise BadInput(f"This model cannot be written as ONNX ({error}). Choose another.") from error
    _fold_constants(traced, path)
    traced.unlink()
    onnx.checker.check_model(path)
