"""New views of a photo, for a teacher to label. They may change its label, which augmentation may not."""

import math

import cv2
import numpy as np

from edgepest.core import images
from edgepest.core.framing import Framing
from edgepest.core.images import Pixels, Size


def _window(size: Size, part: Size, rng: np.random.Generator) -> tuple[slice, slice]:
    width, height = min(size.width, part.width), min(size.height, part.height)
    top, left = rng.integers(size.height - height + 1), rng.integers(size.width - width + 1)
    return slice(top, top + height), slice(left, left + width)


def _share(size: Size, least: float, rng: np.random.Generator) -> Size:
    return Size(*(math.ceil(side * rng.uniform(least, 1)) for side in size))


def part_of(picture: Pixels, framing: Framing, rng: np.random.Generator) -> Pixels:
    """Any tile of a wide area, at its own scale, or a closer look at a subject."""
    size = images.size_of(picture)
    if framing.view == "whole":
        return picture[_window(size, _share(size, 0.6, rng), rng)]
    return picture[_window(size, framing.photo_size, rng)] if framing.is_tiled(size) else picture


def mixed(one: Pixels, other: Pixels, framing: Framing, rng: np.random.Generator) -> Pixels:
    """Two subjects blended, or an area with a piece of another, since small insects would fade in a blend."""
    size = images.size_of(one)
    other = images.resize(other, size)
    if framing.view == "whole":
        share = rng.uniform(0, 0.5)
        return np.asarray(cv2.addWeighted(one, 1 - share, other, share, 0), np.uint8)
    piece, result = _share(size, 0.4, rng), one.copy()
    result[_window(size, piece, rng)] = other[_window(size, piece, rng)]
    return result
