from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli.model import open_grader
from edgepest.cli.terminal import note


def grade(
    model: options.Model,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Photos, folders and video files.")],
    interval: options.Interval = None,
    limits: options.NewLimits = None,
    unit: options.Unit = None,
    any_picture: options.AnyPicture = False,
    backend: options.Backend = "auto",
    precision: options.Precision = "auto",
    json: options.Json = False,
    csv: options.Csv = False,
) -> None:
    """Grade photos, folders and video files."""
    from edgepest.cli.output import ReadingWriter, describe
    from edgepest.runtime.files import find_files, grade_files, pictures_in

    writer = ReadingWriter(options.output_format(json, csv))
    files = find_files(paths)
    complete = True
    grader = open_grader(model, backend, precision, pictures_in(files))
    grader = grader.with_limits(options.count_limits(limits), unit).with_any_picture(any_picture)
    for reading in grade_files(grader, files, interval or 0.0):
        writer.write(reading)
        if reading.label is None:
            complete = False
            if json or csv:
                note(describe(reading))
    if not complete:
        raise typer.Exit(1)
