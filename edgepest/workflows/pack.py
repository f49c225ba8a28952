"""A copy of a model with only what one kind of box runs."""

import logging
import tempfile
from collections.abc import Collection
from pathlib import Path

from edgepest.core import reference
from edgepest.core.errors import BadInput
from edgepest.core.folder import MANIFEST, ModelFolder, check_free
from edgepest.core.progress import Progress, silent
from edgepest.export.synthetic_reference import write_synthetic_reference
from edgepest.runtime.backends.variants import CPU_FALLBACK_GRAPH, FP32_GRAPH, GRAPHS_FOR, PRECISION_OF

log = logging.getLogger(__name__)


def _chosen(source: ModelFolder, box: str, precisions: Collection[str]) -> list[str]:
    offered = {PRECISION_OF[graph]: graph for graph in GRAPHS_FOR[box] if source.has(graph)}
    if missing := [precision for precision in precisions if precision not in offered]:
        raise BadInput(
            f"{source.path} has no {missing[0]} graph for a {box} box. "
            f"Run `edgepest export`, or choose from: {', '.join(offered) or 'none'}."
        )
    reduced = [graph for graph in offered.values() if graph != FP32_GRAPH]
    if not offered:
        raise BadInput(f"{source.path} has no graph for a {box} box. Pack from the full folder.")
    return [offered[precision] for precision in precisions] or reduced or [FP32_GRAPH]


def pack(
    source: ModelFolder,
    box: str,
    precisions: Collection[str],
    out: Path,
    overwrite: bool,
    progress: Progress = silent,
) -> ModelFolder:
    """With no precision named, every reduced graph goes, or else the FP32 one.

    A Jetson's pack also gets a graph for the CPU. The reference inputs, which are training images, are
    replaced with synthetic ones.
    """
    if source.path.resolve() in (out.resolve(), *out.resolve().parents):
        raise BadInput(f"{out} is the model's own folder, or inside it. Pack to another place.")
    if (out / MANIFEST).exists() and ModelFolder.open(out).has("weights"):
        raise BadInput(
            f"{out} holds a model with its weights, which a pack does not have. Pack to another place."
        )
    graph_roles = set(_chosen(source, box, precisions))
    check_free(out, overwrite)
    if box == "jetson" and source.has(CPU_FALLBACK_GRAPH):
        graph_roles.add(CPU_FALLBACK_GRAPH)
    elif box == "jetson":
        log.warning("%s has no FP32 graph, so this pack needs a GPU. Pack from the full model.", source.path)
    for graph, digest in source.manifest.calibrated_with.items():
        if graph in graph_roles and digest != source.manifest.files["calibration"].sha256:
            log.warning("%s predates the latest calibration. `edgepest export` makes it again.", graph)
    roles = graph_roles | source.beside_graphs
    if source.manifest.purpose != "field":  # the demo and timing models have seen only synthetic images
        return source.copy(out, roles, overwrite)
    with tempfile.TemporaryDirectory() as temporary_directory:
        reference_path = Path(temporary_directory, "reference.npz")
        write_synthetic_reference(source, graph_roles, reference_path, progress)
        return source.copy(out, roles - {reference.ROLE}, overwrite, {reference.ROLE: reference_path})
