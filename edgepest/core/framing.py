"""How a picture of any size becomes model inputs, at the scale that the model was trained on."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from edgepest.core import images
from edgepest.core.images import Pixels, Size
from edgepest.core.settings import Record

View = Literal["area", "whole"]

_SMALL_SIDE = 1000
SCALE_SLACK = 1.25
"""A picture may be this much larger than the training photos before it is tiled."""


def _lengthwise(sizes: Sequence[Size], quantile: float) -> Size:
    """A typical size, in the orientation that most photos have."""
    short, long = np.quantile(np.sort(np.array(sizes), axis=1), quantile, axis=0, method="lower")
    portrait = 2 * sum(size.height > size.width for size in sizes) > len(sizes)
    return Size(int(short), int(long)) if portrait else Size(int(long), int(short))


def photo_sizes(sizes: Sequence[Size]) -> tuple[Size, Size]:
    """The median size, and the size that nine photos in ten stay within."""
    return _lengthwise(sizes, 0.5), _lengthwise(sizes, 0.9)


def _spans(length: int, tile: int) -> list[slice]:
    if length <= tile * SCALE_SLACK:
        return [slice(0, length)]
    starts = np.linspace(0, length - tile, math.ceil(length / tile)).round().astype(int)
    return [slice(start, start + tile) for start in starts]


class Framing(Record):
    view: View
    input_size: Size
    photo_size: Size
    """The median training photo, and so the size of a tile."""
    large_photo_size: Size
    """Training shrank photos of up to this size whole, so grading does too."""

    def is_tiled(self, size: Size) -> bool:
        sides = zip(sorted(size), sorted(self.large_photo_size), strict=True)
        return self.view != "whole" and any(side > limit * SCALE_SLACK for side, limit in sides)

    def _enough_side(self, size: Size) -> int:
        """Detail beyond this is lost on the way to the model. Small pictures cost little, and stay whole."""
        return min(size) if min(size) < _SMALL_SIDE else max(self.input_size)

    def is_sliver(self, size: Size) -> bool:
        """Too narrow to be one of the training photos' areas, even one that was decoded reduced."""
        return self.view != "whole" and min(size) < min(min(self.photo_size) / 10, *self.input_size)

    def needed_side(self, size: Size) -> int:
        """The shortest side that decoding must leave a picture."""
        return min(size) if self.is_tiled(size) else self._enough_side(size)

    def decode(self, data: bytes) -> Pixels:
        """Decode a photo with as many pixels as this model needs."""
        return images.decode(data, self.needed_side(images.upright_size(data)))

    def whole_input(self, data: bytes) -> Pixels:
        """A labelled photo as one input: its label is about all of it."""
        return self.fit(images.decode(data, self._enough_side(images.upright_size(data))))

    def reduced(self, picture: Pixels) -> Pixels:
        """Halved as a JPEG is when it is decoded: without detail that is finer than the model sees."""
        size = images.size_of(picture)
        part = min(size, self.photo_size, key=min) if self.is_tiled(size) else size
        side = min(part)
        while (side := side // 2) >= self._enough_side(part):
            picture = images.halved(picture)
        return picture

    def turns(self, size: Size) -> bool:
        """Whether `fit` gives a picture a quarter turn, one being portrait and the other landscape."""
        return (size.width - size.height) * (self.input_size.width - self.input_size.height) < 0

    def fit(self, picture: Pixels) -> Pixels:
        """One picture as one RGB input."""
        if self.turns(images.size_of(picture)):
            turned = images.resize(picture, Size(self.input_size.height, self.input_size.width))
            return images.swap_channels(np.rot90(turned))
        return images.swap_channels(images.resize(picture, self.input_size))

    def spans(self, size: Size) -> list[tuple[slice, slice]]:
        """The rows and columns of parts that cover a picture, overlapping where they must."""
        tile = self.photo_size if self.is_tiled(size) else size
        return list(itertools.product(_spans(size.height, tile.height), _spans(size.width, tile.width)))

    def tiles(self, picture: Pixels) -> list[Pixels]:
        """Each is still to be `fit`."""
        return [picture[span] for span in self.spans(images.size_of(picture))]
