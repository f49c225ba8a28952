"""Entropy calibration: clip where INT8 loses the least information."""

import numpy as np
from numpy.typing import NDArray

BINS = 2048
_LEVELS = 128
_STEP = 16


def _divergence(counts: NDArray[np.float64], kept: int) -> float:
    """KL divergence from the histogram clipped at bin `kept` to the same after rounding to 128 levels."""
    clipped = counts[:kept].copy()
    clipped[-1] += counts[kept:].sum()
    level, used = np.arange(kept) * _LEVELS // kept, clipped > 0
    rounded = (np.bincount(level, counts[:kept]) / np.maximum(np.bincount(level, used), 1))[level][used]
    p, q = clipped[used] / clipped.sum(), np.maximum(rounded / max(rounded.sum(), 1), 1e-12)
    return float((p * np.log(p / q)).sum())


def best_share(counts: NDArray[np.float64]) -> float:
    """The share of a histogram of magnitudes, from 0 up, to keep."""
    if not counts.any():
        return 1.0
    # Largest first, so that a tie keeps the wider range.
    return min(range(BINS, _LEVELS - 1, -_STEP), key=lambda kept: _divergence(counts, kept)) / BINS
