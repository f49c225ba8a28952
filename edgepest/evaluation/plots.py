"""Charts for reports."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from edgepest.evaluation.curves import Epoch
from edgepest.evaluation.metrics import Ranking
from edgepest.evaluation.predictions import Predictions

_CURVES = ("loss", "accuracy", "macro_precision", "macro_recall", "macro_specificity", "macro_f1")
_CHINESE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Micro Hei",
    "PingFang SC",
    "Microsoft YaHei",
)
_MOST_IN_LEGEND = 15

log = logging.getLogger(__name__)


@contextmanager
def drawing(width: float, height: float, target: Path | io.BytesIO) -> Iterator[Figure]:
    """A figure of that many inches, saved by the path's suffix or else as SVG. Labels are plain text."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    style: Any = {
        "font.family": ["DejaVu Sans", *(name for name in _CHINESE_FONTS if name in installed), "sans-serif"],
        "font.size": 9,
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "edgepest",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        figure = Figure((width, height), layout="constrained")
        yield figure
        if isinstance(target, Path) and target.suffix.lower() != ".svg":
            figure.savefig(target, dpi=150)
            if any("Glyph" in str(warning.message) for warning in caught):
                log.warning("Some letters have no font here. Install fonts-noto-cjk, or write an SVG.")
        else:
            figure.savefig(target, format="svg", metadata={"Date": None, "Creator": None})


def learning_curves(runs: Sequence[Sequence[Epoch]]) -> bytes:
    """The first run is the model's own, and the fainter ones are its folds."""
    with drawing(10, 5, svg := io.BytesIO()) as figure:
        for axes, name in zip(figure.subplots(2, 3).flat, _CURVES, strict=True):
            for number, run in enumerate(runs):
                for side, colour in (("train", "C0"), ("val", "C1")):
                    points = {e.epoch: getattr(e, side)[name] for e in run if getattr(e, side)}
                    look = {"alpha": 0.25} if number else {"label": side, "marker": "."}
                    axes.plot(list(points), list(points.values()), color=colour, **look)
            axes.set(title=name.replace("_", " ").replace("f1", "F1"), xlabel="epoch")
        figure.axes[0].legend(frameon=False)
    return svg.getvalue()


def roc_curves(predictions: Predictions) -> bytes:
    with drawing(5.5, 5, svg := io.BytesIO()) as figure:
        axes, lines, names = figure.subplots(), [], []
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for number, label in enumerate(predictions.labels):
            positive = predictions.truth == number
            if positive.any() and not positive.all():
                ranking = Ranking(predictions.probabilities[:, number], positive)
                lines += axes.plot(*ranking.curve())
                names.append(f"{label}: {ranking.area():.3f}")
        axes.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
        if 0 < len(lines) <= _MOST_IN_LEGEND:
            axes.legend(lines, names, title="AUC", frameon=False, loc="lower right")
    return svg.getvalue()
