from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli.model import open_grader
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note
from edgepest.core.errors import BadInput


def explain(
    model: options.Model,
    paths: Annotated[list[Path], typer.Argument(metavar="PHOTO...", help="Photos, or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A PNG, SVG, PDF or JPEG.")] = Path(
        "explained.png"
    ),
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show the evidence for this, not for the answer.")
    ] = None,
    any_picture: options.AnyPicture = False,
    json: options.Json = False,
) -> None:
    """Draw where each branch of a model looked, beside the probabilities."""
    from edgepest.cli.output import ReadingWriter
    from edgepest.core.errors import Unreadable
    from edgepest.core.progress import tracked
    from edgepest.models.catalogue import load_network
    from edgepest.runtime.files import find_files
    from edgepest.workflows import explain as workflow
    from edgepest.workflows.calibrate import open_trained

    photos, folder = find_files(paths), open_trained(model)
    workflow.check_target(out, photos)
    labels, writer = folder.manifest.labels, ReadingWriter(options.output_format(json, False))
    if label and label not in labels:
        raise BadInput(f"The model has no label '{label}'. Use one of: {', '.join(labels)}.")
    grader, network, explained = open_grader(model, "onnxruntime", "fp32"), load_network(folder), []
    grader = grader.with_any_picture(any_picture)
    with progress_bars() as progress:
        for photo in tracked(photos, len(photos), "Explaining", progress):
            picture = grader.decode(photo)
            writer.write(reading := grader.grade_decoded(picture, str(photo)))
            if reading.probabilities and not isinstance(picture, Unreadable):
                asked = labels.index(label or max(labels, key=reading.probabilities.__getitem__))
                explained.append(workflow.explain(network, folder.manifest.framing, picture, reading, asked))
    if explained:
        workflow.draw(explained, label, out)
        note(f"Wrote {out}.")
    if len(explained) < len(photos):
        raise typer.Exit(1)
