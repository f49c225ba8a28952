"""When a model should not be believed. docs/confidence.md states the rules."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgepest.core.familiarity import Familiarity, Floats
from edgepest.core.reading import Reading
from edgepest.runtime.detail import LOSSES

UNFAMILIAR = "the picture is unlike the training photos"
_UNSURE = "another label is nearly as likely"
_UNUSUAL = "the picture is unusual beside the training photos"
_ODD_PART = "a part that is unlike the training photos would change the label"
_SURE, _LEAST_FAMILIAR_SHARE = 0.6, 0.25


@dataclass(frozen=True)
class Likeness:
    """Of a frame's tiles to the training photos."""

    familiar: NDArray[np.bool_]
    usual: NDArray[np.bool_]

    @classmethod
    def of(cls, embeddings: Floats, known: Familiarity | None) -> "Likeness":
        if known is None:
            return cls(*[np.ones(len(embeddings), bool)] * 2)
        distances = known.distances(embeddings)
        return cls(distances <= known.unfamiliar, distances <= known.unusual)

    @property
    def refused(self) -> bool:
        return bool(self.familiar.mean() <= _LEAST_FAMILIAR_SHARE)

    def trusted(self, scores: Floats) -> NDArray[np.bool_]:
        """The tiles that give a classifier's label. An unusual one must be sure of its own."""
        sound = self.usual | (self.familiar & (scores.max(1) >= _SURE))
        return sound if sound.any() else self.familiar

    def doubt(
        self, confidence: float, odd_tiles_disagree: bool = False, loss: str | None = None
    ) -> str | None:
        if self.usual.mean() <= 0.5:
            return _UNUSUAL
        if odd_tiles_disagree:
            return _ODD_PART
        return loss or (_UNSURE if confidence < _SURE else None)


def vote(reading: Reading) -> str | None:
    """A leaf between two grades has a say in the steady grade.

    A guess among more has none, nor a picture that may be no leaf, nor a clean leaf that may hide insects.
    """
    is_lowest = reading.label == next(iter(reading.probabilities), None)
    if sum(sorted(reading.probabilities.values())[-2:]) < _SURE:
        return None
    may_hide = reading.reason in (_ODD_PART, *LOSSES.values())
    return None if reading.reason == _UNUSUAL or (may_hide and is_lowest) else reading.label
