"""The HTML report of `train` and `eval`: one file that needs no network."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from edgepest.core import images
from edgepest.core.errors import Unreadable
from edgepest.core.images import Pixels
from edgepest.evaluation import plots
from edgepest.evaluation.curves import Epoch
from edgepest.evaluation.intervals import DRAWS
from edgepest.evaluation.predictions import Predictions
from edgepest.evaluation.summary import Summary

_MISTAKES, _PICTURE_SIDE = 12, 400
_PAGES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)


def _inline(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _mistakes(predictions: Predictions) -> list[dict[str, object]]:
    """The furthest grades first, and then the surest."""
    truth, answers, labels = predictions.truth, predictions.answers, predictions.labels
    distance = np.abs(answers - truth) * (predictions.task != "classes")
    order = np.lexsort((-predictions.probabilities.max(1), -distance))
    shown = []
    for row in [row for row in order if answers[row] not in (truth[row], len(labels))][:_MISTAKES]:
        with suppress(Unreadable):
            picture = images.decode(images.read_bytes(predictions.photos[row].path), _PICTURE_SIDE)
            shown.append(
                {
                    "picture": _inline(images.encode_jpeg(images.within(picture, _PICTURE_SIDE), 85), "jpeg"),
                    "name": predictions.photos[row].name,
                    "truth": labels[truth[row]],
                    "answer": labels[answers[row]],
                    "confidence": predictions.probabilities[row].max(),
                }
            )
    return shown


@dataclass(frozen=True)
class Report:
    title: str
    scope: str
    """Which photos were scored, and how far to trust that."""
    facts: Mapping[str, object]
    predictions: Predictions
    summary: Summary
    curves: Sequence[Sequence[Epoch]] = ()
    folds: Sequence[Mapping[str, float]] = ()
    sample_sheet: Pixels | None = None

    def write(self, path: Path) -> None:
        sheet = self.sample_sheet
        page = _PAGES.get_template("report.html").render(
            report=self,
            draws=DRAWS,
            spread={
                name: np.std([f[name] for f in self.folds], ddof=1) for f in self.folds[:1] for name in f
            },
            curves=_inline(plots.learning_curves(self.curves), "svg+xml") if self.curves else None,
            roc=_inline(plots.roc_curves(self.predictions), "svg+xml"),
            mistakes=_mistakes(self.predictions),
            sheet=None if sheet is None else _inline(images.encode_jpeg(sheet), "jpeg"),
        )
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
