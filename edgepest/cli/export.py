from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgepest.cli import options
from edgepest.cli.output import show_table
from edgepest.cli.progress import progress_bars
from edgepest.core.errors import BadInput

if TYPE_CHECKING:
    from edgepest.core.manifest import GateResult


def _show(gates: Sequence["GateResult"]) -> None:
    from rich.table import Table

    table = Table(
        "graph", "back end", "precision", "photos", "views", "agreement", "accuracy change", "gate", box=None
    )
    for gate in gates:
        change = ""
        if gate.accuracy:
            change = "{:+.1%} ({:+.1%} to {:+.1%})".format(gate.accuracy.mean, *gate.accuracy.interval)
        verdict = "passed" if gate.passed else f"failed: {gate.faults[0]}"
        table.add_row(
            gate.graph,
            gate.backend,
            gate.precision,
            str(gate.photos),
            str(gate.views),
            f"{gate.agreement:.1%}",
            change,
            verdict,
        )
    show_table(table)


def export(
    model: options.Model,
    data: options.Data,
    precision: Annotated[
        str, typer.Option(metavar="LIST", help="Some of fp32, fp16 and int8.")
    ] = "fp32,fp16,int8",
    box: Annotated[
        Literal["jetson", "cpu"] | None,
        typer.Option("--for", help="Only this kind of box's graphs."),
    ] = None,
    unlabelled: Annotated[
        Path | None, typer.Option(metavar="DIR", help="More photos for the gate, such as from the site.")
    ] = None,
    recipe: Annotated[Path | None, typer.Option(metavar="FILE", help="As in export/.")] = None,
) -> None:
    """Make FP16 and INT8 graphs, and put each graph through the accuracy gate."""
    from edgepest.core.settings import read_toml
    from edgepest.data.photos import DataSpec
    from edgepest.data.read import read_photos
    from edgepest.data.survey import survey
    from edgepest.export.recipes import ExportRecipe
    from edgepest.runtime.backends.variants import GRAPHS_FOR, PRECISION_OF
    from edgepest.workflows.calibrate import open_trained
    from edgepest.workflows.export import Export

    precisions = options.listed(precision.lower())
    graphs = [
        g for g, held in PRECISION_OF.items() if held in precisions and (not box or g in GRAPHS_FOR[box])
    ]
    if not graphs or not set(precisions) <= set(PRECISION_OF.values()):
        raise BadInput(f"Cannot export to '{precision}'. Choose from fp32, int8 and, for a GPU, fp16.")
    if unlabelled and not unlabelled.is_dir():
        raise BadInput(f"There is no folder {unlabelled}. Check --unlabelled.")
    settings = read_toml(recipe, ExportRecipe) if recipe else ExportRecipe()
    folder = open_trained(model)
    with progress_bars() as progress:
        photos = read_photos(DataSpec.for_model(data, folder.manifest))
        Export(folder, survey(photos, progress), settings, unlabelled, progress, box).run(graphs)
    _show(folder.manifest.gates)
