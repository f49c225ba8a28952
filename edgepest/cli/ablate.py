from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from edgepest.cli import options
from edgepest.cli import training_options as shared
from edgepest.cli.output import save_csv, show_rows, with_interval, write_json
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note

_HEADINGS = ("row", "accuracy", "against first scored", "paper", "macro F1", "M params", "GMACs", "MB", "ms")


def _cells(row: dict[str, Any]) -> list[str]:
    if "error" in row:
        return [row["row"], "failed"]
    return [
        row["row"],
        with_interval(row["accuracy"], row["accuracy_interval"]),
        with_interval(row["gain"], row["gain_interval"], "+.1%"),
        f"{row['paper_accuracy']:.1%}" if row["paper_accuracy"] else "",
        f"{row['macro_f1']:.2f}",
        f"{row['parameters'] / 1e6:.2f}",
        f"{row['macs'] / 1e9:.2f}",
        f"{row['size_mb']:.1f}",
        f"{row['latency_ms']:.1f}",
    ]


def ablate(
    data: options.Data,
    model: Annotated[Literal["aphid-resnetswin", "hypest-net"], typer.Option(help="Whose paper's rows.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For ablation.csv and finished rows.")],
    rows: Annotated[str, typer.Option(metavar="A,B", help="Only these rows, or other models' names.")] = "",
    recipe: shared.RecipeName = "paper",
    epochs: shared.Epochs = None,
    minutes: shared.MinutesEach = None,
    folds: shared.Folds = None,
    group_by: options.GroupBy = None,
    grades: shared.Grades = None,
    classes: shared.Classes = False,
    limits: shared.Limits = None,
    count: shared.Count = None,
    weights: shared.Weights = None,
    pretrained: shared.UsePretrained = True,
    seed: shared.Seed = None,
    json: options.Json = False,
) -> None:
    """Train a paper's ablations and baselines alike, and compare them in one table."""
    from edgepest.workflows import ablate as workflow
    from edgepest.workflows.plan import Plan
    from edgepest.workflows.trials import Lab

    plan = Plan(
        data=shared.data_spec(data, group_by, grades, classes, limits, count),
        model=model,
        recipe_name=recipe,
        epochs=epochs,
        seed=seed,
        minutes=minutes,
        folds=folds,
        pretrained=shared.weights_source(weights, pretrained),
    )
    chosen, results = workflow.choose_rows(model, options.listed(rows)), []
    with progress_bars() as progress:
        for result in workflow.ablate(plan, chosen, Lab.alone(plan.gathered(progress), out, progress)):
            results.append(result)
            if json:
                write_json(result)
    save_csv(out / "ablation.csv", results)
    if not json:
        show_rows(_HEADINGS, map(_cells, results))
    note(f"Wrote {out / 'ablation.csv'}. A difference whose interval spans zero ranks nothing.")
    if any("error" in result for result in results):
        raise typer.Exit(1)
