"""Refuse pictures with nothing to see, which a model would call healthy. docs/grading.md has the limits."""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate, product

import cv2
import numpy as np
from numpy.typing import NDArray

from edgepest.core.images import Pixels
from edgepest.core.manifest import FrameLimits
from edgepest.core.reading import Status

_SAMPLES_A_SIDE = 48
_MARGIN = 0.1
"""The share of the height, at top and bottom, where a camera prints its name and time."""
_CLIPPED, _WHITE, _FLAT = 250, 235, 7
_DECODER_FILLS = np.array([[128, 128, 128], [0, 135, 0], [0, 154, 0]])
_PIECE_ROWS, _PIECE_COLUMNS = 96, 400
_EDGE_SHARE, _FAINT_CONTRAST = 0.0003, 20
_BOLD_CONTRAST = 45
_NEARBY = np.ones((9, 9), np.uint8)
_SMALLEST_SIDE = 48


def middle_of(picture: Pixels) -> Pixels:
    margin = int(_MARGIN * len(picture))
    return picture[margin : len(picture) - margin]


def samples_of(picture: Pixels) -> Pixels:
    """A row for each channel."""
    rows, columns = (max(1, side // _SAMPLES_A_SIDE) for side in picture.shape[:2])
    return np.ascontiguousarray(picture[::rows, ::columns].transpose(2, 0, 1)).reshape(3, -1)


def _light(samples: Pixels) -> tuple[float, float, float]:
    """The level of the highlights and of the shadows, and how burnt out the colours are."""
    most, least = samples.max(0), samples.min(0)
    highlights = np.sort(most, kind="stable")[-1 - len(most) // 100]
    shadows = np.sort(least, kind="stable")[len(least) // 500]
    # A white backdrop is no fault, but it makes burnt colours beside it more telling.
    clipped = most >= _CLIPPED
    coloured = clipped[least < _WHITE]
    burnt = coloured.sum() / max(1, len(coloured)) * (1 + 8 * clipped.mean() ** 2)
    return float(highlights), float(shadows), float(burnt)


def _pieces(picture: Pixels) -> Iterator[Pixels]:
    """The centre is first. They overlap by the margin that each one's filters spoil."""
    height, width = picture.shape[:2]
    columns = math.ceil(width / math.ceil(width / _PIECE_COLUMNS))
    corners = product(range(0, max(1, height - 8), _PIECE_ROWS), range(0, max(1, width - 8), columns))
    for top, left in sorted(
        corners, key=lambda c: abs(2 * c[0] + _PIECE_ROWS - height) + abs(2 * c[1] + columns - width)
    ):
        yield picture[top : top + _PIECE_ROWS + 8, left : left + columns + 8]


def _edges(piece: Pixels) -> NDArray[np.float32]:
    """The curvature of the pixels that stand out, over the contrast nearby. It falls as an edge widens."""
    grey = cv2.cvtColor(piece, cv2.COLOR_BGR2GRAY)
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1)  # or sensor noise would pass for detail
    curvature = np.abs(cv2.Laplacian(smooth, cv2.CV_32F))
    # At high gain the noise is sharp too, but it is alike all over, and an edge stands out from it.
    samples = curvature[::5, ::5].ravel()
    noise = np.partition(samples, len(samples) // 2)[len(samples) // 2]
    raised = (curvature := curvature[4:-4, 4:-4]) > 5 * noise
    contrast = cv2.morphologyEx(smooth.astype(np.uint8), cv2.MORPH_GRADIENT, _NEARBY)[4:-4, 4:-4][raised]
    curvature = curvature[raised]
    stands_out = (curvature > 6.5 * noise) | (contrast > _BOLD_CONTRAST)
    return np.asarray(curvature * stands_out / (contrast + np.float32(_FAINT_CONTRAST)), np.float32)


def _edge_count(picture: Pixels) -> int:
    return max(12, round(_EDGE_SHARE * picture.shape[0] * picture.shape[1]))


def _is_sharp(picture: Pixels, limit: float) -> bool:
    counts = accumulate(int(np.count_nonzero(_edges(piece) >= limit)) for piece in _pieces(picture))
    return limit <= 0 or any(count >= _edge_count(picture) for count in counts)


def _is_filled_in(picture: Pixels) -> bool:
    """A decoder paints what it never received in one grey or green, down to the last row."""
    foot = samples_of(picture[-max(1, len(picture) // 8) :])
    return not np.ptp(foot, axis=1).any() and bool((np.abs(_DECODER_FILLS - foot[:, 0]).max(1) <= 2).any())


def frame_fault(
    picture: Pixels, limits: FrameLimits | None = None, wide: bool = False
) -> tuple[Status, str] | None:
    """A close-up may be mostly background. A `wide` frame that is says nothing about the plot."""
    limits, middle = limits or FrameLimits(), middle_of(picture)
    samples = samples_of(middle)
    highlights, shadows, burnt = _light(samples)
    if highlights < limits.highlights or (wide and (samples.max(0) < limits.highlights / 2).mean() >= 0.9):
        return "dark", "the picture is too dark"
    tiny = min(middle.shape[:2]) < _SMALLEST_SIDE  # an icon or a test card
    washed_out = shadows > limits.shadows or (wide and (samples.min(0) > _WHITE).mean() >= 0.9)
    if washed_out or (burnt > limits.burnt and not tiny):
        return "glare", "the picture is overexposed"
    ranked, outliers = np.sort(samples, kind="stable"), samples.shape[1] // 100
    flat = (ranked[:, -1 - outliers] - ranked[:, outliers]).max() < _FLAT
    if not flat and _is_filled_in(picture):
        return "corrupt", "the lower part of the picture is missing"
    if (not flat) if tiny else _is_sharp(middle, limits.sharpness):
        return None
    if flat:
        return "blank", "the picture is one flat colour; is the lens covered?"
    return "blurred", "the picture is out of focus, or the lens is wet or dirty"


def limits_for(pictures: Iterable[Pixels]) -> FrameLimits:
    """The usual limits, loosened where a tenth of a model's own photos would fail, as on sticky traps."""
    measured = []
    for picture in map(middle_of, pictures):
        sharpness = FrameLimits().sharpness
        if min(picture.shape[:2]) >= _SMALLEST_SIDE:
            edges = np.concatenate([np.zeros(_edge_count(picture)), *map(_edges, _pieces(picture))])
            sharpness = float(np.partition(edges, -_edge_count(picture))[-_edge_count(picture)])
        measured.append((*_light(samples_of(picture)), sharpness))
    loosened = {}
    names = ("highlights", "shadows", "burnt", "sharpness")
    for name, sign, values in zip(names, (-1, 1, 1, -1), np.array(measured).T, strict=True):
        if np.quantile(sign * values, 0.9) > sign * getattr(FrameLimits(), name):
            loosened[name] = round(float(sign * np.quantile(sign * values, 0.99)) * (1 + sign * 0.1), 3)
    return FrameLimits(**loosened)
