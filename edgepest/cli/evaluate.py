import json as json_module
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepest.cli import options
from edgepest.cli import training_options as shared
from edgepest.cli.model import open_grader
from edgepest.cli.output import show_rows, with_interval, write_json, write_line
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note
from edgepest.core.errors import BadInput

if TYPE_CHECKING:
    from edgepest.evaluation.scoring import Evaluation

_SHOWN = {
    "accuracy": ".1%",
    "macro_f1": ".3f",
    "quadratic_kappa": ".3f",
    "infested_read_as_healthy": ".1%",
    "count_mae": ".2f",
}


def _scope(result: "Evaluation") -> str:
    first, summary = result.readings[0], result.summary
    return f"{first.model} on {first.backend} {first.precision}: {summary.images} images ({result.split})"


def _flattery(result: "Evaluation") -> str:
    rest = "" if result.unseen_accuracy is None else f" On the rest it is {result.unseen_accuracy:.1%}."
    used = f"Training used {result.seen.sum()} of these images or their relatives"
    return f"{used}, so this accuracy flatters it.{rest}" if result.seen.any() else ""


def _show(result: "Evaluation") -> None:
    summary = result.summary
    write_line(f"{_scope(result)}, with 95% intervals over {summary.groups} groups")
    for name, form in _SHOWN.items():
        if figure := summary.overall[name]:
            words = name.replace("_", " ").replace("f1", "F1").replace("mae", "error a photo")
            write_line(f"{words} {with_interval(figure.value, figure.interval, form)}")
    if summary.calibration_error is not None:
        chance = f"chance alone explains up to {summary.calibration_limit:.1%}"
        write_line(f"calibration error {summary.calibration_error:.1%} ({chance})")
    if uncertain := sum(reading.status == "uncertain" for reading in result.readings):
        write_line(f"{uncertain} were uncertain, and are scored by their likeliest label")
    rows = ([label, *map(str, row)] for label, row in zip(summary.labels, summary.confusion, strict=True))
    show_rows(["true \\ answered", *summary.labels, "no label"], rows)


def _save(result: "Evaluation", data: Path, out: Path) -> None:
    (out / "eval.json").write_text(json_module.dumps(result.to_dict(), indent=1) + "\n")
    pairs = zip(result.predictions.photos, result.readings, strict=True)
    lines = (
        json_module.dumps({"truth": photo.label, **reading.to_dict()}) + "\n" for photo, reading in pairs
    )
    (out / "eval-readings.jsonl").write_text("".join(lines))
    try:
        from edgepest.evaluation.report import Report
    except ModuleNotFoundError:
        note(f"Wrote the figures to {out}. The HTML report needs the `train` extra.")
        return
    title, scope = f"Scores of {result.readings[0].model}", f"{_scope(result)}. {_flattery(result)}"
    Report(title, scope, {"data": data.resolve().name}, result.predictions, result.summary).write(
        out / "eval-report.html"
    )
    note(f"Wrote {out / 'eval-report.html'}.")


def _renaming(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in options.listed(text)]
    if not all(theirs.strip() and ours.strip() for theirs, _, ours in pairs):
        raise BadInput(f"--map '{text}' is not a list of pairs. Write it like light=mild,heavy=severe.")
    return {theirs.strip(): ours.strip() for theirs, _, ours in pairs}


def evaluate(
    model: options.Model,
    data: options.Data,
    group_by: options.GroupBy = None,
    renamed: Annotated[
        str, typer.Option("--map", metavar="THEIRS=OURS,…", help="DATA's labels as the model's.")
    ] = "",
    count: shared.Count = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a report, scores and readings.")
    ] = None,
    limits: options.NewLimits = None,
    unit: options.Unit = None,
    any_picture: options.AnyPicture = False,
    backend: options.Backend = "auto",
    precision: options.Precision = "auto",
    json: options.Json = False,
) -> None:
    """Score a model on the test split, or on all of DATA if it has none."""
    from edgepest.core.folder import ModelFolder
    from edgepest.data.photos import DataSpec
    from edgepest.data.seen import read_as_trained
    from edgepest.evaluation import scoring

    grader = open_grader(model, backend, precision, math.inf).with_limits(options.count_limits(limits), unit)
    grader = grader.with_any_picture(any_picture)
    folder, spec = ModelFolder.open(model), DataSpec.for_model(data, grader.manifest, count)
    spec, photos = read_as_trained(folder, replace(spec, group_by=group_by, renamed=_renaming(renamed)))
    if isinstance(grader.manifest.counting.unit, tuple) or (limits and photos[0].boxes is None):
        note("DATA's grades are for whole photos, and folders keep their own limits. These may not match.")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with progress_bars() as progress:
        result = scoring.evaluate(grader, folder, photos, progress, spec.group_by)
    if json:
        write_json(result.to_dict())
    else:
        _show(result)
    if result.seen.any():
        note(_flattery(result))
    if out:
        _save(result, data, out)
    # Other refusals are scores.
    if any(reading.status in ("unreadable", "corrupt") for reading in result.readings):
        raise typer.Exit(1)
