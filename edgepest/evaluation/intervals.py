"""95% intervals. Bootstraps resample whole photos, because views or parts of one are not independent."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgepest.core.manifest import Interval

DRAWS = 2000
_Z = 1.959964


def wilson(some: float, of: int) -> Interval:
    """The 95% interval of a share."""
    if not of:
        return 0.0, 1.0
    middle, spread = some + _Z**2 / 2, _Z * math.sqrt(some * (of - some) / of + _Z**2 / 4)
    return max(0.0, (middle - spread) / (of + _Z**2)), min(1.0, (middle + spread) / (of + _Z**2))


def mean_interval(values: ArrayLike, clusters: ArrayLike) -> Interval:
    """The 95% percentile interval of the mean of `values`."""
    _, cluster = np.unique(clusters, return_inverse=True)
    sums, counts = np.bincount(cluster, np.asarray(values, float)), np.bincount(cluster)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(DRAWS))
    low, high = np.quantile([sums[draw].sum() / counts[draw].sum() for draw in draws], [0.025, 0.975])
    return float(low), float(high)


def stratified_draws(truth: NDArray[np.int64], clusters: ArrayLike) -> Iterator[NDArray[np.float64]]:
    """How often each image is in each draw. A cluster's stratum is its commonest label."""
    _, cluster = np.unique(clusters, return_inverse=True)
    counts = np.zeros((cluster.max() + 1, truth.max() + 1), np.int32)
    np.add.at(counts, (cluster, truth), 1)
    stratum = counts.argmax(1)
    stratum[np.bincount(stratum)[stratum] == 1] = -1  # alone in a stratum, a cluster would never vary
    order = np.argsort(stratum, kind="stable")
    first, last = (np.searchsorted(stratum[order], stratum, side) for side in ("left", "right"))
    rng = np.random.default_rng(0)
    for _ in range(DRAWS):
        yield np.bincount(order[rng.integers(first, last)], minlength=len(order))[cluster].astype(float)
