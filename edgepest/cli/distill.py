import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options, train
from edgepest.cli import training_options as shared
from edgepest.core.errors import BadInput


def distill(
    teacher: Annotated[Path, typer.Argument(metavar="TEACHER", help="A folder that `train` wrote.")],
    data: options.Data,
    out: shared.Out,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="compact, hypest-net or a timm name.")
    ] = "compact",
    unlabelled: shared.Unlabelled = None,
    recipe: shared.RecipeName = "default",
    epochs: shared.Epochs = None,
    minutes: shared.Minutes = None,
    folds: shared.Folds = None,
    group_by: options.GroupBy = None,
    size: shared.InputSize = None,
    count: shared.Count = None,
    weights: shared.Weights = None,
    pretrained: shared.UsePretrained = True,
    seed: shared.Seed = None,
    overwrite: shared.Overwrite = False,
    restart: shared.Restart = False,
) -> None:
    """Train a small model on DATA and on a teacher's answers."""
    began = time.monotonic()
    from edgepest.data.photos import DataSpec
    from edgepest.data.seen import read_as_trained
    from edgepest.workflows.calibrate import open_trained
    from edgepest.workflows.distill import FolderTeacher
    from edgepest.workflows.plan import Plan

    folder, source = open_trained(teacher), shared.weights_source(weights, pretrained)
    if model == "counter":
        raise BadInput(
            "A student is a classifier. The counter teaches itself: `train DATA --unlabelled DIR`."
        )
    if out.resolve() == folder.path.resolve():
        raise BadInput(f"{out} is the teacher's own folder. Write the student to another.")
    spec = replace(DataSpec.for_model(data, folder.manifest, count), group_by=group_by)
    spec, photos = read_as_trained(folder, spec)
    plan = Plan(
        data=replace(spec, grades=None, classes=True) if folder.manifest.task == "classes" else spec,
        model=model,
        recipe_name=recipe,
        epochs=epochs,
        seed=seed,
        minutes=minutes,
        folds=folds,
        view="whole" if folder.manifest.framing.view == "whole" else "area",
        size=shared.input_size(size),
        pretrained=source,
        teacher=FolderTeacher.of(folder, photos, source, spec.group_by),
        unlabelled=unlabelled,
    )
    train.run(plan, out, overwrite, restart, began)
