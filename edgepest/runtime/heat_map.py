"""Where a classifier's answer comes from, found by showing it one sharp part at a time."""

import itertools
from typing import cast

import cv2
import numpy as np

from edgepest.core import images
from edgepest.core.images import Pixels, Size
from edgepest.core.manifest import SCORES
from edgepest.runtime.grader import Grader

_GRID, _SHOWN_SIDE = 7, 900
_LEAST_EFFECT = 0.5
"""In log odds. A map is not stretched until noise looks like evidence."""


def with_heat(grader: Grader, picture: Pixels, label: str) -> Pixels:
    """The picture, brighter and warmer where that part alone most supports the label."""
    size = grader.manifest.framing.input_size
    small = images.resize(
        picture, Size(*size[::-1]) if grader.manifest.framing.turns(images.size_of(picture)) else size
    )
    views = [cast(Pixels, cv2.GaussianBlur(small, (0, 0), max(size) / 30))]
    rows, columns = (np.linspace(0, side, _GRID + 2).astype(int) for side in small.shape[:2])
    for row, column in itertools.product(range(_GRID), repeat=2):
        part = np.s_[rows[row] : rows[row + 2], columns[column] : columns[column + 2]]
        views.append(views[0].copy())
        views[-1][part] = small[part]
    scores = grader.runner.run(views).outputs[SCORES].astype(float) + 1e-40
    index = grader.manifest.labels.index(label)
    odds = np.log(scores[:, index] / np.delete(scores, index, 1).sum(1))
    effect = np.maximum(odds[1:] - np.quantile(odds, 0.25), 0).reshape(_GRID, _GRID)
    shown = images.within(picture, _SHOWN_SIDE)
    heat = cv2.resize(
        effect / max(effect.max(), _LEAST_EFFECT), images.size_of(shown), interpolation=cv2.INTER_CUBIC
    )
    colours = cv2.applyColorMap((255 * heat.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return cast(Pixels, cv2.addWeighted(shown, 0.55, colours, 0.45, 0))
