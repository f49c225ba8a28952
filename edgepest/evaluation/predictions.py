"""A model's answers for labelled photos."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgepest.core.reading import Task
from edgepest.data.photos import Photo


@dataclass(frozen=True)
class Predictions:
    task: Task
    labels: list[str]
    photos: Sequence[Photo]
    truth: NDArray[np.int64]
    probabilities: NDArray[np.float64]
    """All zeros for a photo that got no label."""
    family: NDArray[np.int64]
    """Shared by related photos, which are resampled together."""
    counts: NDArray[np.int64] | None = None

    @property
    def answers(self) -> NDArray[np.int64]:
        """One past the last label stands for none."""
        return np.where(self.probabilities.any(1), self.probabilities.argmax(1), len(self.labels))

    @property
    def count_errors(self) -> NDArray[np.float64] | None:
        """Where a counter was scored on boxes."""
        if self.counts is None or self.photos[0].boxes is None:
            return None
        return np.asarray(np.abs(self.counts - [len(photo.boxes or ()) for photo in self.photos]), float)
