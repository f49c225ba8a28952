"""The inputs on which a graph is compared with its checkpoint."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from edgepest.core import images
from edgepest.core.images import Pixels

UNLABELLED = -1


@dataclass(frozen=True)
class Views:
    inputs: Pixels
    truth: NDArray[np.int64]
    photo: NDArray[np.int64]
    """Which picture each view is of."""


def _views_of(picture: Pixels, label: int, rng: np.random.Generator) -> Iterator[tuple[Pixels, int]]:
    """Each flip and turn, then crops without end. A crop may cut aphids off, so it has no label."""
    size = images.size_of(picture)
    turns = [picture, picture.transpose(1, 0, 2)] if size.width == size.height else [picture]
    flips = [turn[::down, ::across] for turn in turns for down in (1, -1) for across in (1, -1)]
    yield from ((flip, label) for flip in flips)
    while True:
        width, height = (int(side * rng.uniform(0.8, 0.98)) for side in size)
        left, top = rng.integers(size.width - width + 1), rng.integers(size.height - height + 1)
        crop = flips[rng.integers(len(flips))][top : top + height, left : left + width]
        yield images.resize(np.ascontiguousarray(crop), size), UNLABELLED


def make_views(inputs: Sequence[Pixels], labels: Sequence[int], at_least: int) -> Views:
    each = math.ceil(at_least / len(inputs))
    rng = np.random.default_rng(0)
    views = Views(
        inputs=np.empty((each * len(inputs), *inputs[0].shape), np.uint8),
        truth=np.empty(each * len(inputs), np.int64),
        photo=np.arange(len(inputs)).repeat(each),
    )
    for photo, (picture, label) in enumerate(zip(inputs, labels, strict=True)):
        for index, (view, truth) in enumerate(islice(_views_of(picture, label, rng), each), photo * each):
            views.inputs[index], views.truth[index] = view, truth
    return views
