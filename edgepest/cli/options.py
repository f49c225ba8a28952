"""Arguments that several commands share."""

import math
import re
from pathlib import Path
from typing import Annotated

import typer

from edgepest.core.errors import BadInput

_A_YEAR_S = 366 * 86_400


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value <= _A_YEAR_S:
        raise typer.BadParameter(f"give a number above 0 and at most {_A_YEAR_S:,}.")
    return value


def _interval(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and 0 <= value <= 86_400):
        raise typer.BadParameter("give 0 to 86,400 seconds.")
    return value


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder.")]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="Labelled photos: a folder, zip file or table.")]
Backend = Annotated[
    str, typer.Option(metavar="NAME", help="auto, tensorrt, openvino, onnxruntime or onnxruntime-cuda.")
]
Precision = Annotated[str, typer.Option(metavar="NAME", help="auto, fp32, fp16, bf16, int8 or int8-bf16.")]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON object a line.")]
Csv = Annotated[bool, typer.Option("--csv", help="Write CSV.")]
Interval = Annotated[
    float | None,
    typer.Option(metavar="S", callback=_interval, help="Seconds between frames graded; 0 for all."),
]
TargetMs = Annotated[
    float | None,
    typer.Option(metavar="MS", callback=positive, help="A latency target for a whole frame."),
]
Models = Annotated[
    list[Path] | None, typer.Argument(metavar="[MODEL]...", help="Model folders, or a folder of them.")
]
Sustain = Annotated[
    float | None,
    typer.Option(
        metavar="S", callback=positive, help="Also grade flat out this long, watching heat and power."
    ),
]
GroupBy = Annotated[
    str | None, typer.Option(metavar="REGEX", help="Photos whose names give the same match are related.")
]
NewLimits = Annotated[
    str | None, typer.Option("--limits", metavar="1,6,21", help="A counter's fewest insects for each grade.")
]
Unit = Annotated[
    str | None, typer.Option(metavar="AREA", help="What the limits are for: photo, frame, or WxH in pixels.")
]
AnyPicture = Annotated[
    bool, typer.Option("--any-picture", help="Grade pictures that are unlike the training photos too.")
]
Store = Annotated[Path, typer.Argument(metavar="STORE", help="The folder that a monitor or hub writes to.")]
Seconds = Annotated[float | None, typer.Option(metavar="N", callback=positive, help="Stop after this long.")]
Port = Annotated[int | None, typer.Option(metavar="P", min=0, max=65535, help="Serve the page on this port.")]
Host = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Where the page listens. Any but loopback needs the token. [default: 127.0.0.1]",
    ),
]
Threshold = Annotated[
    str | None,
    typer.Option(metavar="GRADE|N", help="A plant with this grade or count, or more, is over the threshold."),
]
UploadModels = Annotated[
    list[Path] | None,
    typer.Option("--model", metavar="MODEL", help="Grade uploaded photos with this; may repeat."),
]


def threshold(text: str | None) -> int | str | None:
    """Digits are a count. A grade that is a number is written in quotes, as in a config."""
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,9}", text := text.strip()):
        return text.strip("\"'")
    if not int(text):
        raise BadInput("Every plant reaches a threshold of 0. Give a higher count.")
    return int(text)


def count_limits(text: str | None) -> list[int] | None:
    from edgepest.core.counting import checked_limits

    if text is None:
        return None
    return checked_limits([int(word) if re.fullmatch(r"\d{1,9}", word) else 0 for word in listed(text)])


def output_format(json: bool, csv: bool) -> str:
    if json and csv:
        raise BadInput("--json and --csv cannot go together. Choose one.")
    return "json" if json else "csv" if csv else "text"


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
