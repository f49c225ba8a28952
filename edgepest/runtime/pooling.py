"""One answer for a frame from the answers for its tiles. docs/grading.md states the rule.

The mean of probabilities would lose one colony among clean tiles, and the worst tile would raise
more false alarms the more tiles there are. The mean of odds does neither: one sure tile outweighs
many clean ones, and the more tiles there are the surer it has to be.
"""

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float64]
_FLOOR = 1e-9


def pool_grades(tiles: Probabilities) -> Probabilities:
    """Each grade is judged by the tiles that could be mistaken for it: those likely to be the one below."""
    tiles = np.maximum(tiles, _FLOOR)
    at_least, below = tiles[:, ::-1].cumsum(1)[:, ::-1], tiles.cumsum(1)[:, :-1]
    # Squaring keeps the small doubts of many clean tiles from adding up to a say in the higher grades.
    odds = np.average(at_least[:, 1:] / below, axis=0, weights=at_least[:, :-1] ** 2)
    odds = np.maximum.accumulate(odds[::-1])[::-1]  # what has reached a grade has reached those below it
    reached: Probabilities = np.concatenate([[1], odds / (1 + odds), [0]])
    return reached[:-1] - reached[1:]


def pool_classes(tiles: Probabilities, healthy: int | None) -> Probabilities:
    """Each class's mean odds against the healthy class. Without one, every tile has an equal say."""
    tiles = np.maximum(tiles, _FLOOR)
    weights: Probabilities = (tiles if healthy is None else tiles / tiles[:, [healthy]]).mean(0)
    return weights / float(weights.sum())
