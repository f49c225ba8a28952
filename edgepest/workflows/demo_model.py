"""Train the built-in demo model on drawn leaves."""

import tempfile
from pathlib import Path

from edgepest.core.folder import ModelFolder
from edgepest.core.progress import Progress
from edgepest.data.drawn import write_drawn_set
from edgepest.data.photos import DataSpec
from edgepest.data.read import read_photos
from edgepest.data.survey import survey
from edgepest.export.recipes import ExportRecipe
from edgepest.models.catalogue import HYPEST
from edgepest.runtime.backends.variants import INT8_CPU_GRAPH
from edgepest.workflows.export import Export
from edgepest.workflows.plan import Plan
from edgepest.workflows.train import Destination, train


def train_demo_model(out: Path, per_grade: int, epochs: int, progress: Progress) -> ModelFolder:
    """Only the INT8 graph is kept, which holds the folder under 3 MB."""
    with tempfile.TemporaryDirectory() as scratch:
        leaves, model = Path(scratch, "leaves"), Path(scratch, "model")
        write_drawn_set(leaves, per_grade, seed=0)
        plan = Plan(data=DataSpec(leaves), model=HYPEST, epochs=epochs)
        full = train(plan, Destination(model, purpose="demo"), progress=progress)
        assert full
        Export(full, survey(read_photos(plan.data)), ExportRecipe(), progress=progress).run([INT8_CPU_GRAPH])
        return full.copy(out, {INT8_CPU_GRAPH, "reference"}, overwrite=True)
