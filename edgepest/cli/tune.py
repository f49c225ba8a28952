from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli import training_options as shared
from edgepest.cli.output import save_csv, show_rows, write_json
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note
from edgepest.core.errors import GateFailed


def tune(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For best.toml, draws.csv and finished draws.")],
    model: shared.ModelName = None,
    draws: Annotated[
        int, typer.Option(metavar="N", min=1, max=10_000, help="How many settings to try.")
    ] = 50,
    recipe: shared.RecipeName = "default",
    epochs: shared.Epochs = None,
    minutes: shared.MinutesEach = None,
    folds: shared.Folds = None,
    group_by: options.GroupBy = None,
    view: shared.View = None,
    size: shared.InputSize = None,
    grades: shared.Grades = None,
    classes: shared.Classes = False,
    limits: shared.Limits = None,
    count: shared.Count = None,
    weights: shared.Weights = None,
    pretrained: shared.UsePretrained = True,
    seed: shared.Seed = None,
    json: options.Json = False,
) -> None:
    """Search at random for the rate, batch, dropout and decay that suit a set."""
    from edgepest.workflows import tune as workflow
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
        view=view,
        size=shared.input_size(size),
        pretrained=shared.weights_source(weights, pretrained),
    )
    tried = []
    with progress_bars() as progress:
        for draw in workflow.tune(plan, draws, Lab.alone(plan.gathered(progress), out, progress)):
            tried.append(draw)
            if json:
                write_json(draw.to_dict())
    save_csv(out / "draws.csv", [draw.to_dict() for draw in tried])
    ranked = sorted(
        (draw for draw in tried if draw.log_loss is not None), key=lambda draw: draw.log_loss or 0
    )
    if not ranked:
        raise GateFailed("Every draw diverged. Try more draws, or another model.")
    (out / "best.toml").write_text(ranked[0].recipe.to_toml())
    if not json:
        rows = [draw.to_dict() for draw in ranked]
        show_rows(rows[0], ([f"{value:.3g}" for value in row.values()] for row in rows))
    note(f"Draw {ranked[0].number} has the lowest log loss. Train with --recipe {out / 'best.toml'}.")
