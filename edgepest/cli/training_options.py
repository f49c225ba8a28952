"""Arguments of the commands that read a labelled set or train on one."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgepest.cli import options
from edgepest.core.errors import BadInput

if TYPE_CHECKING:
    from edgepest.core.images import Size
    from edgepest.data.photos import DataSpec
    from edgepest.models.backbones import Pretrained

ModelName = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="NAME",
        help="compact, counter, aphid-resnetswin, hypest-net or a timm name. "
        "[default: counter for boxes, else compact]",
    ),
]
RecipeName = Annotated[
    str,
    typer.Option(
        "--recipe", metavar="R", help="default, paper, probe, a paper's model name, or a TOML file."
    ),
]
Epochs = Annotated[int | None, typer.Option(metavar="N", min=1, max=100_000, help="At most this many.")]
MinutesEach = Annotated[
    float | None, typer.Option(metavar="M", callback=options.positive, help="The most for each network.")
]
Minutes = Annotated[
    float | None, typer.Option(metavar="M", callback=options.positive, help="Fit the run into this time.")
]
Out = Annotated[Path, typer.Option(metavar="MODEL", help="The model folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a model at --out.")]
Restart = Annotated[bool, typer.Option("--restart", help="Discard an unfinished run.")]
Unlabelled = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="More photos of the site, for the counter or teacher to label."),
]
Folds = Annotated[int | None, typer.Option(metavar="K", min=2, max=100, help="Cross-validate.")]
Seed = Annotated[int | None, typer.Option(metavar="N", min=0, max=2**32 - 1, help="For splits and weights.")]
View = Annotated[
    Literal["area", "whole"] | None,
    typer.Option(help="Tile larger frames (the default for grades) or shrink them (for classes)."),
]
InputSize = Annotated[str | None, typer.Option("--size", metavar="WxH", help="The model's input, in pixels.")]
Grades = Annotated[str | None, typer.Option(metavar="A,B,C", help="The labels, from least to most infested.")]
Classes = Annotated[bool, typer.Option("--classes", help="The labels have no order.")]
Limits = Annotated[
    str | None, typer.Option(metavar="1,6,21", help="With boxes: the fewest insects of each infested grade.")
]
Count = Annotated[str | None, typer.Option(metavar="NAME", help="With boxes: the category to count, or all.")]
Weights = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Take pretrained weights from here, not the hub.")
]
UsePretrained = Annotated[bool, typer.Option(help="Start from published weights.")]


def data_spec(
    data: Path, group_by: str | None, grades: str | None, classes: bool, limits: str | None, count: str | None
) -> "DataSpec":
    from edgepest.core.counting import Counting
    from edgepest.data.photos import DataSpec

    if grades and classes:
        raise BadInput("--grades and --classes cannot go together. Choose one.")
    counting = Counting(category=count, limits=options.count_limits(limits) or Counting().limits)
    return DataSpec(data, group_by, options.listed(grades) if grades else None, classes, counting)


def weights_source(weights: Path | None, pretrained: bool) -> "Pretrained | None":
    if weights and not pretrained:
        raise BadInput("--weights and --no-pretrained cannot go together. Choose one.")
    from edgepest.models.backbones import Pretrained

    return Pretrained(weights) if pretrained else None


def input_size(text: str | None) -> "Size | None":
    from edgepest.core.images import Size

    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,4})(?:\s*[x×*]\s*(\d{1,4}))?", text.strip().lower())
    size = Size(int(found[1]), int(found[2] or found[1])) if found else Size(0, 0)
    if min(size) < 32 or max(size) > 2048:
        raise BadInput(f"--size '{text}' is not a size from 32 to 2048 pixels. Write it like 448x224.")
    return size
