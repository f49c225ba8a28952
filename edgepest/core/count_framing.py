"""How a picture of any size becomes a counter's inputs, and their density maps become one."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Literal, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edgepest.core import images
from edgepest.core.framing import Framing
from edgepest.core.images import Pixels, Size

TILE = Size(352, 384)
"""With their overlap, these cover 720p, 1080p and 1440p frames with little to spare."""
CELL = 4
"""The side of a density map's cell, in pixels at the working scale."""
INSECT_PX, SPREAD_PX = 8, 3.0
"""The side of an insect's box at the working scale, and the deviation of its bump in a map."""
_OVERLAP = 32
_GRID = 16
"""The network's coarsest stride. Tiles that start on it give an insect the same density in each."""

Density = NDArray[np.float32]
"""Insects in each cell."""


def working_scale(box_sides: Sequence[float]) -> float:
    """Points have no size. They, and boxes that are about right, keep their pixels as they are."""
    scale = INSECT_PX / float(np.median([side for side in box_sides if side] or [INSECT_PX]))
    return 1.0 if 0.7 < scale < 1.4 else round(min(scale, 2), 4)


def _starts(length: int, tile: int) -> list[int]:
    last = max(0, math.ceil((length - tile) / _GRID))
    count = 1 + math.ceil(last * _GRID / (tile - _OVERLAP))
    return [_GRID * round(start) for start in np.linspace(0, last, count)]


def _owned(starts: list[int], tile: int) -> list[tuple[slice, slice]]:
    """For each tile, the cells that it speaks for, in the whole map and in its own. Overlaps are halved."""
    cuts = [0, *((one + tile + other) // 2 for one, other in itertools.pairwise(starts)), starts[-1] + tile]
    return [
        (slice(low // CELL, high // CELL), slice((low - start) // CELL, (high - start) // CELL))
        for start, (low, high) in zip(starts, itertools.pairwise(cuts), strict=True)
    ]


class CountFraming(Framing):
    view: Literal["insects"]  # type: ignore[assignment]
    scale: Annotated[float, Field(gt=0)]
    """From the training photos' pixels to the working scale."""

    def needed_side(self, size: Size) -> int:
        return min(size)

    def reduced(self, picture: Pixels) -> Pixels:
        """At the working scale."""
        return images.scaled(picture, self.scale)

    @property
    def ring_px(self) -> float:
        """The radius of a mark round an insect, at the training photos' scale."""
        return INSECT_PX / self.scale

    def _corners(self, size: Size) -> tuple[list[int], list[int]]:
        return _starts(size.height, self.input_size.height), _starts(size.width, self.input_size.width)

    def cut(self, working: Pixels) -> list[Pixels]:
        """Tiles of the input's size. Beyond the picture they hold its mirror image."""
        size, tile = images.size_of(working), self.input_size
        tops, lefts = self._corners(size)
        below, beside = tops[-1] + tile.height - size.height, lefts[-1] + tile.width - size.width
        if below or beside:
            working = cast(Pixels, cv2.copyMakeBorder(working, 0, below, 0, beside, cv2.BORDER_REFLECT))
        return [working[top : top + tile.height, left : left + tile.width] for top in tops for left in lefts]

    def tiles(self, picture: Pixels) -> list[Pixels]:
        return self.cut(self.reduced(picture))

    def stitched(self, maps: Density, size: Size) -> Density:
        """One map for a working picture, from those of its `cut`. Each cell comes from one tile."""
        (tops, lefts), tile = self._corners(size), self.input_size
        whole = np.empty(((tops[-1] + tile.height) // CELL, (lefts[-1] + tile.width) // CELL), np.float32)
        parts = itertools.product(_owned(tops, tile.height), _owned(lefts, tile.width))
        for one, ((rows, own_rows), (columns, own_columns)) in zip(maps, parts, strict=True):
            whole[rows, columns] = one[own_rows, own_columns]
        return whole[: math.ceil(size.height / CELL), : math.ceil(size.width / CELL)]
