"""How far a picture's embedding lies from those of the photos that a model learned from."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROLE = "familiarity"
Floats = NDArray[np.float32]

_AXES, _SHRINKAGE, _FOLDS = 128, 0.1, 5
_UNUSUAL, _UNFAMILIAR = (0.95, 1.3), (0.99, 1.6)
"""The share of held-out views within each limit, and its least multiple of their median.

The second is for photos that are all much alike, where a new camera alone would pass the first.
"""


def _evened(embeddings: Floats) -> Floats:
    """Square roots keep a few strong features from deciding."""
    return np.asarray(np.sign(embeddings) * np.sqrt(np.abs(embeddings)), np.float32)


@dataclass(frozen=True)
class Familiarity:
    """Mahalanobis distance along the main axes, and plain distance in all other directions."""

    mean: Floats
    axes: Floats
    variances: Floats
    """Along each axis, and last in the other directions."""
    first: int = 0
    """Where in an embedding the part that is measured starts."""
    unusual: float = np.inf
    unfamiliar: float = np.inf

    @classmethod
    def _around(cls, embeddings: Floats) -> "Familiarity":
        centred = (evened := _evened(embeddings)) - evened.mean(0)
        _, spreads, axes = np.linalg.svd(centred, full_matrices=False)
        variances, sides = spreads**2 / len(centred), centred.shape[1]
        rest = variances[_AXES:].sum() / max(1, sides - _AXES)
        least = _SHRINKAGE * variances.sum() / sides + 1e-12
        return cls(evened.mean(0), axes[:_AXES], (np.r_[variances[:_AXES], rest] + least).astype(np.float32))

    @classmethod
    def fit(cls, embeddings: Floats, families: NDArray[np.int64], part: range | None = None) -> "Familiarity":
        """The limits come from distances to the other families, as a new photo's would be."""
        part = part or range(embeddings.shape[1])
        embeddings = embeddings[:, part]
        fold = np.unique(families, return_inverse=True)[1] % _FOLDS
        held = np.concatenate(
            [cls._around(embeddings[fold != n]).distances(embeddings[fold == n]) for n in np.unique(fold)]
        )
        unusual, unfamiliar = (
            float(max(np.quantile(held, share), times * np.median(held)))
            for share, times in (_UNUSUAL, _UNFAMILIAR)
        )
        return replace(cls._around(embeddings), first=part.start, unusual=unusual, unfamiliar=unfamiliar)

    def distances(self, embeddings: Floats) -> Floats:
        centred = _evened(embeddings[:, self.first : self.first + len(self.mean)]) - self.mean
        along = np.einsum("nd,ad->na", centred, self.axes) ** 2  # BLAS would wake threads that then spin
        beside = np.maximum((centred**2).sum(1) - along.sum(1), 0)
        return np.asarray(np.sqrt((along / self.variances[:-1]).sum(1) + beside / self.variances[-1]))

    def save(self, path: Path) -> None:
        np.savez(path, **asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Familiarity":
        with np.load(path, allow_pickle=False) as stored:
            return cls(**{name: values[()] for name, values in stored.items()})
