"""How a count becomes a grade."""

import bisect
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edgepest.core.errors import BadInput
from edgepest.core.images import Size
from edgepest.core.settings import Record

PHOTO, FRAME = "photo", "frame"
_MOST_LIMITS = 50


def checked_limits(limits: Sequence[int]) -> list[int]:
    whole = isinstance(limits, Sequence) and all(isinstance(limit, Integral) for limit in limits)
    if (
        not whole
        or not 0 < len(limits) <= _MOST_LIMITS
        or list(limits) != sorted(set(limits))
        or limits[0] < 1
    ):
        raise BadInput("The limits are not a list of rising counts. Write them like 1,6,21.")
    return [*map(int, limits)]


def parsed_unit(text: str) -> Literal["photo", "frame"] | Size:
    word = str(text).strip().casefold()
    if sides := re.fullmatch(r"([1-9]\d{1,4})\s*[x×*]\s*([1-9]\d{1,4})", word):
        return Size(int(sides[1]), int(sides[2]))
    if word not in (PHOTO, FRAME):
        raise BadInput(f"'{text}' is not a unit. Use photo, frame, or a size in pixels like 640x480.")
    return "photo" if word == PHOTO else "frame"


class Counting(Record):
    limits: list[int] = [1, 6, 21]
    """The fewest insects of each grade above the lowest."""
    category: str | None = None
    unit: Literal["photo", "frame"] | Size = "photo"
    """The area that the limits are for."""
    doubt: Annotated[float, Field(gt=0)] = 1.0
    """How far a counter's square root of the count tends to be out."""

    @property
    def names(self) -> list[str]:
        if len(self.limits) == 3:
            return ["healthy", "mild", "moderate", "severe"]
        spans = zip([0, *self.limits], self.limits, strict=False)
        return [
            *(f"{low}" if high == low + 1 else f"{low}-{high - 1}" for low, high in spans),
            f"{self.limits[-1]}+",
        ]

    def grade(self, count: float) -> str:
        return self.names[bisect.bisect(self.limits, count)]

    def lines(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each grade's logit as a slope and an offset on the count's square root, at a doubt of 1.

        Neighbours cross half an insect below their limit, so the likeliest is the rounded count's grade.
        """
        crossings = np.sqrt(np.array(self.limits) - 0.5)
        return np.arange(len(crossings) + 1.0), -np.concatenate([[0], crossings.cumsum()])

    def probabilities(self, count: float) -> NDArray[np.float64]:
        slopes, offsets = self.lines()
        logits = (slopes * np.sqrt(count) + offsets) / self.doubt
        odds = np.exp(logits - logits.max())
        return np.asarray(odds / odds.sum())
