"""What a correct back end gives for a graph's reference inputs.

An INT8 graph is compared with its own exact execution, so that the tolerance need not include the
quantization error, which the export gate has already judged.
"""

import io
import logging
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgepest.core import disk, reference
from edgepest.core.errors import DamagedModel
from edgepest.core.images import Pixels
from edgepest.core.manifest import SCORES
from edgepest.runtime.backends import isolation
from edgepest.runtime.backends.protocol import Outputs

log = logging.getLogger(__name__)

_TIMEOUT_S = 900.0


@dataclass(frozen=True)
class GraphFile:
    path: Path
    sha256: str

    @classmethod
    def from_path(cls, path: Path) -> "GraphFile":
        return cls(path, disk.sha256(path))


def run_exactly(graph: Path, inputs: Pixels) -> Outputs:
    """Run a graph on the CPU in floating point, where no integer kernel can saturate."""
    from edgepest.runtime.backends.onnx_runtime import OnnxRuntime  # slow to import

    with closing(OnnxRuntime(graph, integer_kernels=False)) as backend:
        return backend.infer(inputs)


def _compute_outputs(reference_path: Path, graph: GraphFile, is_isolated: bool) -> Outputs:
    cache_path = disk.cache_file("expected", [graph.sha256, disk.sha256(reference_path)])
    if content := disk.read_cached(cache_path):
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return dict(arrays)
    if disk.sha256(graph.path) != graph.sha256:
        raise DamagedModel(graph.path.parent, f"{graph.path.name} does not match its hash")
    inputs, _ = reference.read(reference_path)
    if is_isolated:
        outputs = isolation.call_isolated(run_exactly, graph.path, inputs, timeout_s=_TIMEOUT_S)
    else:
        outputs = run_exactly(graph.path, inputs)
    buffer = io.BytesIO()
    np.savez(buffer, **outputs)  # type: ignore[arg-type]
    with suppress(OSError):  # with a read-only home, each start computes them again
        disk.write_cached(cache_path, buffer.getbuffer())
    return outputs


def load_expected_outputs(
    reference_path: Path, graph: GraphFile, checkpoint_scores: reference.Scores, is_for_gpu: bool
) -> Outputs:
    """Return the outputs that are stored for `graph`, or else compute and cache them.

    For a GPU they are computed in a child process: ONNX Runtime can abort on a Jetson that has cores
    switched off, and TensorRT must still start there.
    """
    if stored_outputs := reference.read_graph_outputs(reference_path, graph.sha256):
        return stored_outputs
    try:
        outputs = _compute_outputs(reference_path, graph, is_isolated=is_for_gpu)
    except isolation.ChildCrashError as error:
        log.warning(
            "Only the scores are checked, because ONNX Runtime failed on the CPU (%s). "
            "A pack from `edgepest pack` needs no CPU run for the full check.",
            error,
        )
        outputs = {}
    return {**outputs, SCORES: checkpoint_scores}
