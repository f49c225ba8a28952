import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepest.cli import options
from edgepest.cli import training_options as shared
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note
from edgepest.core.progress import silent

if TYPE_CHECKING:
    from edgepest.workflows.plan import Plan


def train(
    data: options.Data,
    out: shared.Out,
    model: shared.ModelName = None,
    recipe: shared.RecipeName = "default",
    epochs: shared.Epochs = None,
    minutes: shared.Minutes = None,
    folds: shared.Folds = None,
    patience: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after this many worse epochs.")
    ] = None,
    gan: Annotated[
        bool | None, typer.Option(help="Add 14% more pictures from a GAN. [default: the recipe's]")
    ] = None,
    group_by: options.GroupBy = None,
    view: shared.View = None,
    size: shared.InputSize = None,
    grades: shared.Grades = None,
    classes: shared.Classes = False,
    limits: shared.Limits = None,
    count: shared.Count = None,
    unlabelled: shared.Unlabelled = None,
    weights: shared.Weights = None,
    pretrained: shared.UsePretrained = True,
    swin_weights: Annotated[str, typer.Option(metavar="TAG", help="For aphid-resnetswin.")] = "ms_in1k",
    seed: shared.Seed = None,
    overwrite: shared.Overwrite = False,
    restart: shared.Restart = False,
) -> None:
    """Train a model. After a kill, the same command goes on where it was."""
    began = time.monotonic()
    spec = shared.data_spec(data, group_by, grades, classes, limits, count)
    from edgepest.training.recipe import GAN_SHARE
    from edgepest.workflows.plan import Plan

    plan = Plan(
        data=spec,
        model=model,
        recipe_name=recipe,
        epochs=epochs,
        patience=patience,
        seed=seed,
        gan_share=None if gan is None else gan * GAN_SHARE,
        minutes=minutes,
        folds=folds,
        view=view,
        size=shared.input_size(size),
        pretrained=shared.weights_source(weights, pretrained),
        swin_weights=swin_weights,
        unlabelled=unlabelled,
    )
    run(plan, out, overwrite, restart, began)


def run(plan: "Plan", out: Path, overwrite: bool, restart: bool, began: float) -> None:
    from edgepest.core.folder import REPORT
    from edgepest.training.team import joined
    from edgepest.workflows import train as workflow

    to = workflow.Destination(out, overwrite, restart)
    with joined() as team, progress_bars() as progress:
        if not team.leads:
            logging.getLogger("edgepest").setLevel(logging.ERROR)
        try:
            folder = workflow.train(plan, to, team, progress if team.leads else silent, began)
        except KeyboardInterrupt:
            note(f"Stopped. The same command goes on from the last save in {out}.partial.")
            raise
    if folder and (record := folder.manifest.training):
        note(f"Wrote {out}: {record.epochs:g} epochs, validation accuracy {record.validation_accuracy:.1%}.")
        note(f"Its report is {out / REPORT}.")
        if record.validation_accuracy < 1.2 / len(folder.manifest.labels):
            note("That is about what guessing gives. Train for longer, or check the labels.")
        else:
            note("It can grade now. `edgepest eval` scores it and `edgepest export` makes it faster.")
