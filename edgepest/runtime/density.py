"""From a counter's density map to counts and places."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from edgepest.core.count_framing import CELL, SPREAD_PX, CountFraming, Density
from edgepest.core.counting import FRAME, PHOTO, Counting
from edgepest.core.images import Size

_NEIGHBOURS = np.ones((3, 3), np.uint8)
_AS_HIGH = 0.5


@dataclass(frozen=True)
class Tally:
    total: float
    graded: float
    """In the fullest area of the unit's size."""

    @classmethod
    def of(cls, density: Density, size: Size, framing: CountFraming, counting: Counting) -> "Tally":
        """`size` is the picture's, at the training photos' scale."""
        sums = cv2.integral(np.ascontiguousarray(density), sdepth=cv2.CV_64F)
        total, unit = float(sums[-1, -1]), counting.unit
        if unit == FRAME or (unit == PHOTO and not framing.is_tiled(size)):
            return cls(total, total)
        sides = unit if isinstance(unit, Size) else framing.photo_size
        columns, rows = np.clip(
            np.round(np.array(sides) * framing.scale / CELL), 1, density.shape[::-1]
        ).astype(int)
        across = sums[:, columns:] - sums[:, :-columns]
        return cls(total, min(total, max(0.0, float((across[rows:] - across[:-rows]).max()))))


def whole(count: float) -> int:
    return math.floor(count + 0.5)


def places(density: Density, count: int, size: Size) -> list[tuple[int, int]]:
    """Where `count` insects best explain the map, as x and y in the picture of that size.

    A colony is one broad bump, so each round marks the highest peaks and takes their insects away.
    """
    rows, columns = (np.arange(side, dtype=np.float32) % 3 for side in density.shape)
    left = density + 1e-6 * (3 * rows[:, None] + columns)  # or two equal neighbours would both be peaks
    found: list[tuple[int, int]] = []
    while len(found) < count:
        peaks = np.flatnonzero(left >= min(_AS_HIGH * (top := left.max()), top))
        peaks = peaks[left.flat[peaks] == cv2.dilate(left, _NEIGHBOURS).flat[peaks]]
        peaks = peaks[np.argsort(-left.flat[peaks], kind="stable")[: count - len(found)]]
        taken = np.zeros_like(left)
        taken.flat[peaks] = 1
        left -= cv2.GaussianBlur(taken, (5, 5), SPREAD_PX / CELL, borderType=cv2.BORDER_CONSTANT)
        down, across = np.divmod(peaks, left.shape[1])
        xs, ys = (across + 0.5) * size.width / left.shape[1], (down + 0.5) * size.height / len(left)
        found += zip(xs.astype(int).tolist(), ys.astype(int).tolist(), strict=True)
    return found
