"""A network as a model folder that can grade at once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from edgepest.core import disk, reference
from edgepest.core.errors import GateFailed
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Pixels
from edgepest.core.manifest import SCORES
from edgepest.export.gate import Gate
from edgepest.export.onnx_graph import write_fp32
from edgepest.models.catalogue import save_weights
from edgepest.models.network import Network
from edgepest.runtime.backends.variants import BASELINE, FP32_GRAPH, runnable


@torch.inference_mode()
def _run_checkpoint(network: Network, inputs: Pixels) -> reference.GraphOutputs:
    batches = [network(batch) for batch in torch.from_numpy(inputs).split(8)]
    return {
        name: torch.cat([batch[index] for batch in batches]).numpy()
        for index, name in enumerate(network.outputs)
    }


def fill(folder: ModelFolder, network: Network, examples: Sequence[Pixels]) -> None:
    """Add the weights, the FP32 graph, and reference outputs for inputs drawn from `examples`."""
    spread = np.linspace(0, len(examples) - 1, reference.COUNT).round().astype(int)
    with folder.scratch() as scratch:
        files: dict[str, Path] = {
            "weights": scratch / "weights.safetensors",
            "reference": scratch / "reference.npz",
            FP32_GRAPH: scratch / "fp32.onnx",
        }
        save_weights(network.eval(), files["weights"])
        jpegs = reference.encode_inputs(examples[row] for row in spread)
        outputs = _run_checkpoint(network, reference.decode_inputs(jpegs))
        write_fp32(network, folder.manifest.framing.input_size, files[FP32_GRAPH])
        reference.write(files["reference"], jpegs, outputs[SCORES], {disk.sha256(files[FP32_GRAPH]): outputs})
        folder.update(add=files)


def check_fp32(folder: ModelFolder) -> None:
    """Record that the FP32 graph gives the checkpoint's scores, so that `auto` may pick it."""
    gate = Gate.on_reference(folder)
    graph = folder.file(FP32_GRAPH)
    results = {v: gate.run(v, graph) for v in runnable(FP32_GRAPH) if v.precision == "fp32" and not v.on_gpu}
    if not results[BASELINE].passed:
        raise GateFailed(f"The FP32 graph is wrong: {results[BASELINE].faults[0]}. Choose another model.")
    folder.update(gates=list(results.values()))
