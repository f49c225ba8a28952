"""Folders with random weights, for timing a box before there is any data."""

from pathlib import Path

import numpy as np
import onnx
import torch

from edgepest.core import images
from edgepest.core.errors import BadInput
from edgepest.core.folder import MANIFEST, ModelFolder, creating
from edgepest.core.framing import Framing, View
from edgepest.core.images import Size
from edgepest.core.manifest import Manifest
from edgepest.data import drawn
from edgepest.export import package, ranges
from edgepest.export.graphs import make_graph
from edgepest.export.recipes import CalibrationRecipe
from edgepest.models.catalogue import APHID, PAPER_INPUT, Architecture
from edgepest.runtime.backends.variants import FP32_GRAPH, PRECISION_OF

_AREA = Size(320, 320)


def write_timing_model(name: str, out: Path) -> ModelFolder:
    if (out / MANIFEST).exists() and ModelFolder.open(out).manifest.purpose != "timing":
        raise BadInput(f"{out} holds a trained model. Prepare into another folder.")
    architecture, labels, rng = Architecture.named(name), list(drawn.GRADE_COUNTS), np.random.default_rng(0)
    examples = np.stack([images.swap_channels(drawn.draw_grade(rng, grade)) for grade in 2 * labels])
    torch.manual_seed(0)
    network = architecture.build(len(labels))
    # Untrained batch norms let activations die or blow up, and such numbers are not timed like real ones.
    torch.optim.swa_utils.update_bn([torch.from_numpy(examples)], network)
    grades = name == APHID
    view: View = "area" if grades else "whole"
    manifest = Manifest(
        architecture=name,
        backbone=architecture.backbone,
        purpose="timing",
        task="grades" if grades else "classes",
        labels=labels,
        framing=Framing(view=view, input_size=PAPER_INPUT, photo_size=_AREA, large_photo_size=_AREA),
    )
    with creating(out, manifest, overwrite=True) as folder:
        package.fill(folder, network, list(examples))
        fp32 = folder.file(FP32_GRAPH)
        measured = ranges.measure(fp32, lambda: examples, CalibrationRecipe(method="minmax"))
        with folder.scratch() as scratch:
            paths = {graph: scratch / f"{graph}.onnx" for graph in PRECISION_OF if graph != FP32_GRAPH}
            for graph, path in paths.items():
                onnx.save(make_graph(graph, onnx.load(fp32), measured)[0], path)
            folder.update(add=paths)
    return folder
