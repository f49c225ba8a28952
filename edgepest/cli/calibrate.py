from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note


def calibrate(
    model: options.Model,
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="The training set, or a folder of frames from the site.")
    ],
    recipe: Annotated[Path | None, typer.Option(metavar="FILE", help="As in calibration/.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the chosen photos here.")] = None,
) -> None:
    """Choose a calibration set and measure the model on it, for INT8."""
    from edgepest.core.settings import read_toml
    from edgepest.data.photos import DataSpec
    from edgepest.data.read import read_photos_or_frames
    from edgepest.data.survey import survey
    from edgepest.export.recipes import CalibrationRecipe
    from edgepest.workflows import calibrate as workflow

    settings = read_toml(recipe, CalibrationRecipe) if recipe else CalibrationRecipe()
    folder = workflow.open_trained(model)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with progress_bars() as progress:
        photos = read_photos_or_frames(DataSpec.for_model(data, folder.manifest))
        chosen = workflow.calibrate(folder, survey(photos, progress), settings, progress)
    if out:
        workflow.copy_set(chosen, out)
    note("`edgepest export` makes graphs from this set.")
