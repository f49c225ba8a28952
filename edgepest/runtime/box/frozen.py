"""Tell a camera that repeats one picture from a still leaf."""

import numpy as np
from numpy.typing import NDArray

from edgepest.core.images import Pixels

_SAMPLES_A_SIDE = 96
_SAME_PIXELS, _SAME_BRIGHTNESS = 0.6, 0.25
"""In levels. Sensor noise of one level makes pixels differ by 1.1 on average."""


class Freeze:
    """Compression can hide a still leaf's noise, so only a picture that holds for long counts."""

    def __init__(self, after_s: float) -> None:
        self._after_s, self._since_s = after_s, 0.0
        self._held: NDArray[np.int16] = np.empty(0, np.int16)

    def is_frozen(self, picture: Pixels, now_s: float) -> bool:
        rows, columns = (max(1, side // _SAMPLES_A_SIDE) for side in picture.shape[:2])
        margin = len(picture) // 10  # a camera's printed time goes on ticking
        samples = picture[margin : len(picture) - margin : rows, ::columns, 1].astype(np.int16)
        change = samples - self._held if samples.shape == self._held.shape else None
        if change is None or np.abs(change).mean() > _SAME_PIXELS or abs(change.mean()) > _SAME_BRIGHTNESS:
            self._held, self._since_s = samples, now_s
        return now_s - self._since_s >= self._after_s
