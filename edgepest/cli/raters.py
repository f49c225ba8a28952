import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepest.cli import options
from edgepest.cli.model import open_grader
from edgepest.cli.output import show_rows, with_interval, write_json, write_line
from edgepest.cli.progress import progress_bars

if TYPE_CHECKING:
    from edgepest.evaluation.agreement import Agreement


def _show(found: "Agreement") -> None:
    write_line(f"Accuracy, judged by {found.reference}:")
    rows = (
        [
            grade,
            str(one.images),
            f"{one.model_accuracy:.1%}",
            f"{one.rater_accuracy:.1%}",
            with_interval(one.difference, one.difference_interval, "+.1%"),
            f"{one.p:.2g}",
        ]
        for grade, one in [*found.by_grade.items(), ("all", found.overall)]
    )
    show_rows(("grade", "images", "model", "raters", "model minus raters", "p"), rows)
    write_line(
        "Raters: " + ", ".join(f"{name} {a:.1%}" for name, a in found.by_rater.items() if a is not None)
    )
    if icc := found.icc:
        figure = with_interval(icc.value, icc.interval, ".3f")
        write_line(f"ICC(3,k) of {icc.raters} raters on the {icc.images} images that all graded: {figure}")
    else:
        write_line("ICC(3,k) needs ordered grades, and two raters who graded the same varied photos.")


def raters(
    model: options.Model,
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="People's gradings, as CSV or Excel.")],
    photos: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the photos are. [default: beside the table]")
    ] = None,
    backend: options.Backend = "auto",
    precision: options.Precision = "auto",
    json: options.Json = False,
) -> None:
    """Compare a model with people who graded the same photos."""
    from edgepest.core.folder import ModelFolder
    from edgepest.data.ratings import read_ratings
    from edgepest.workflows.raters import compare_with_raters

    grader = open_grader(model, backend, precision, math.inf)
    ratings = read_ratings(table, grader.manifest.labels, photos)
    with progress_bars() as progress:
        found = compare_with_raters(grader, ModelFolder.open(model), ratings, progress)
    if json:
        write_json(asdict(found))
    else:
        _show(found)
