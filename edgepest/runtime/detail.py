"""Losses of detail that leave a picture sound to the eye, and hide small insects from a model.

Each measure falls as detail is lost. docs/confidence.md explains them.
"""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edgepest.core import images
from edgepest.core.images import Pixels
from edgepest.core.manifest import DetailLimits
from edgepest.runtime.frame_check import middle_of, samples_of

LOSSES = {
    "colour": "the picture has no colour, as in a camera's night mode, so insects may be missed",
    "texture": "fine detail is lacking, as from compression or too close a view, so insects may be missed",
    "crispness": "the picture is soft or smeared by movement, so insects may be missed",
}
_SMALLEST_SIDE, _OWN_SHARE = 96, 0.02
_FOLDS, _STRONGEST_SHARE = 8, 0.001


def _bends(grey: NDArray[Any]) -> tuple[float, NDArray[np.float64]]:
    """The median curvature, and that of the strongest marks across, down and along each diagonal."""
    twice, rows = 2 * grey[1:-1, 1:-1], (len(grey) - 2) // _FOLDS * _FOLDS
    sides = (slice(0, -2), slice(1, -1), slice(2, None))
    pairs = ((1, 0), (0, 1), (0, 0), (0, 2))
    bends = [grey[sides[y], sides[x]] + grey[sides[2 - y], sides[2 - x]] - twice for y, x in pairs]
    rank = 1 + int(_STRONGEST_SHARE * twice.size)
    # Folding far rows onto each other keeps the few highest values, and leaves less to search.
    folded = np.array([np.abs(one[:rows]).reshape(_FOLDS, -1).max(0) for one in bends])
    usual = np.abs(bends[0][::3, ::3] + bends[1][::3, ::3]).ravel()
    median = np.partition(usual, len(usual) // 2)[len(usual) // 2]
    return float(median), np.partition(folded, -rank)[:, -rank].astype(float)


def _hues(samples: Pixels) -> float:
    """The spread of colours off their main axis. Shades of one tint have none."""
    return float(np.sqrt(max(0, np.linalg.eigvalsh(np.cov(samples))[1])))


def measure(picture: Pixels) -> dict[str, float]:
    """Detail at half size is compared with that at a quarter, so that contrast and light do not matter."""
    if min((middle := middle_of(picture)).shape[:2]) < _SMALLEST_SIDE:
        return dict.fromkeys(LOSSES, np.inf)
    grey: Any = np.left_shift(cv2.cvtColor(middle, cv2.COLOR_BGR2GRAY), 4, dtype=np.int16)  # halves exactly
    fine, fine_marks = _bends(half := images.halved(grey))
    coarse, coarse_marks = _bends(images.halved(half))
    return {
        "colour": _hues(samples_of(middle)),
        "texture": fine / coarse if coarse else np.inf,
        "crispness": float(((fine_marks + 1) / (coarse_marks + 1)).min()),
    }


def loss_in(picture: Pixels, limits: DetailLimits) -> str | None:
    return next(
        (LOSSES[name] for name, value in measure(picture).items() if value < getattr(limits, name)), None
    )


def limits_for(pictures: Iterable[Pixels]) -> DetailLimits:
    """The usual limits, lowered where one in fifty of a model's own photos would fall short."""
    measured = [*map(measure, pictures)]
    own = {name: np.quantile([one[name] for one in measured], _OWN_SHARE, method="lower") for name in LOSSES}
    return DetailLimits(**{name: min(usual, float(own[name])) for name, usual in DetailLimits()})
