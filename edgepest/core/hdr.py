"""Tone mapping from HDR (ITU-R BT.2100) to the 8-bit range and colours of training images."""

from functools import cache
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

PQ, HLG = 16, 18
"""Transfer characteristics, as ITU-T H.273 numbers them."""
BT2020_PRIMARIES = 9

_REFERENCE_WHITE_NITS = 203
"""Where ITU-R BT.2408 puts the white of standard video."""
_WHITE_PERCENTILE = 99
_HLG_PEAK_NITS, _HLG_SYSTEM_GAMMA = 1000, 1.2
_DISPLAY_GAMMA = 2.4
_LEVEL_COUNT = 2**16
_BT2020_TO_BT709_BGR = np.array(
    [[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]]
)


@cache
def _build_linear_table(transfer: int) -> NDArray[np.float32]:
    """Map each 16-bit level to display light in nits."""
    signal = np.linspace(0, 1, _LEVEL_COUNT)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        light = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    else:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene_light = np.where(signal <= 0.5, signal**2 / 3, highlights)
        # Applied to each channel, as a standard camera's gamma is, and not to luminance.
        light = _HLG_PEAK_NITS * scene_light**_HLG_SYSTEM_GAMMA
    return light.astype(np.float32)


def tone_map(image: NDArray[np.uint16], transfer: int, primaries: int) -> NDArray[np.uint8]:
    """Convert a 16-bit BGR image whose `transfer` is PQ or HLG to 8-bit BGR.

    Reference white becomes 255. A brighter scene is exposed down, as a camera would, until 1% of it clips.
    """
    light = _build_linear_table(transfer).take(image)
    if primaries == BT2020_PRIMARIES:
        light = np.maximum(cv2.transform(light, _BT2020_TO_BT709_BGR), 0)
    brightest_nits = float(np.percentile(light[::8, ::8].max(axis=2), _WHITE_PERCENTILE))
    white_nits = max(_REFERENCE_WHITE_NITS, brightest_nits)
    signal = cv2.pow(light, 1 / _DISPLAY_GAMMA)
    return cast(
        NDArray[np.uint8], cv2.convertScaleAbs(signal, alpha=255 / white_nits ** (1 / _DISPLAY_GAMMA))
    )
