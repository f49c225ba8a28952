"""Find copies of a photo, even resized, re-encoded, flipped or turned, without comparing every pair."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from edgepest.core.images import Pixels

SIDE = 32
DECODED_SIDE = 128
"""A JPEG that is reduced further is padded by enough to shift its thumbnail."""
_ALIKE = 0.93
_FREQUENCIES = np.triu_indices(10)
_NEIGHBOURS, _FEW = 8, 40
_KD_TREES = {"algorithm": 1, "trees": 4}
_BLOCK = 512

Thumbnail = NDArray[np.uint8]


def thumbnail(picture: Pixels) -> Thumbnail:
    grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
    return np.asarray(cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA), np.uint8)


def _detail(small: Thumbnail) -> NDArray[np.float32]:
    """Without the light and shade, which all leaves on one backdrop share, and at unit length."""
    levels = small.astype(np.float32)
    detail = cv2.GaussianBlur(levels, (0, 0), 0.6) - cv2.GaussianBlur(levels, (0, 0), 1.5)
    detail -= detail.mean()
    return np.asarray(detail / (np.linalg.norm(detail) + 0.01), np.float32)


def _signature(small: Thumbnail) -> NDArray[np.float32]:
    """A flip changes only the signs of cosine coefficients, and a turn also swaps their axes."""
    strengths = np.abs(cv2.dct(_detail(small)))
    signature = (strengths + strengths.T)[_FREQUENCIES]
    return np.asarray(signature / (np.linalg.norm(signature) + 1e-6), np.float32)


def _candidates(thumbnails: Sequence[Thumbnail]) -> NDArray[np.int64]:
    """Each thumbnail paired with the few whose signatures are nearest."""
    if len(thumbnails) <= _FEW:  # among so few, the trees can fail to find enough neighbours
        return np.stack(np.triu_indices(len(thumbnails), 1), 1)
    signatures = np.stack([_signature(small) for small in thumbnails])
    count = _NEIGHBOURS + 1
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(signatures, _KD_TREES)  # type: ignore[arg-type]
    nearest, _ = index.knnSearch(signatures, count, params={"checks": 128})
    pairs = np.sort(np.stack([np.arange(len(signatures)).repeat(count), nearest.ravel()], 1))
    return np.unique(pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] != pairs[:, 1])], axis=0)


def twin_pairs(thumbnails: Sequence[Thumbnail]) -> Iterator[tuple[int, int]]:
    """Pairs of indices, enough to connect each photo with all its copies."""
    first: dict[bytes, int] = {}
    for index, small in enumerate(thumbnails):
        if (original := first.setdefault(small.tobytes(), index)) != index:
            yield original, index
    distinct = list(first.values())
    if len(distinct) < 2:
        return
    pairs = np.array(distinct)[_candidates([thumbnails[index] for index in distinct])]
    for start in range(0, len(pairs), _BLOCK):
        block = pairs[start : start + _BLOCK]
        details = {index: _detail(thumbnails[index]) for index in np.unique(block)}
        ones, others = (np.stack([details[index] for index in side]) for side in block.T)
        likeness = [
            np.einsum("nij,nij->n", ones, turned[:, ::down, ::across])
            for turned in (others, others.transpose(0, 2, 1))
            for down in (1, -1)
            for across in (1, -1)
        ]
        yield from map(tuple, block[np.max(likeness, 0) >= _ALIKE].tolist())
