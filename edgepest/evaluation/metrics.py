"""Scores in NumPy so that a box can compute them.

A confusion matrix has a row for each true label, a column for each answer, and one more for no answer.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Counts = NDArray[np.float64]


def confusion(truth: ArrayLike, answers: ArrayLike, classes: int, weights: Counts | None = None) -> Counts:
    """An answer of `classes` stands for none."""
    cells = np.asarray(truth) * (classes + 1) + np.asarray(answers)
    return np.bincount(cells, weights, classes * (classes + 1)).astype(float).reshape(classes, -1)


def _ratio(part: Counts, whole: Counts) -> Counts:
    return np.asarray(np.divide(part, whole, out=np.zeros_like(part), where=whole > 0))


def by_label(matrix: Counts) -> dict[str, Counts]:
    """Each label against the rest. A share of nothing is 0."""
    right, present, answered = np.diag(matrix), matrix.sum(1), matrix.sum(0)[:-1]
    others = matrix.sum() - present
    return {
        "precision": _ratio(right, answered),
        "recall": _ratio(right, present),
        "specificity": _ratio(others - (answered - right), others),
        "f1": _ratio(2 * right, present + answered),
    }


def overall(matrix: Counts) -> dict[str, float]:
    """Accuracy, and the means over the labels that are present or were answered."""
    mentioned = matrix.sum(1) + matrix.sum(0)[:-1] > 0
    means = {f"macro_{name}": float(values[mentioned].mean()) for name, values in by_label(matrix).items()}
    return {"accuracy": float(np.trace(matrix) / matrix.sum()), **means}


def infested_read_as_healthy(matrix: Counts) -> float | None:
    """The share of photos above the lowest grade that were given it."""
    return float(matrix[1:, 0].sum() / matrix[1:].sum()) if matrix[1:].any() else None


def quadratic_kappa(matrix: Counts) -> float | None:
    """No answer counts as the grade furthest from the truth. None where chance could not disagree."""
    grades = np.arange(len(matrix))
    distance = (grades[:, None] - grades) ** 2
    observed = matrix[:, :-1].copy()
    observed[grades, distance.argmax(1)] += matrix[:, -1]
    by_chance = (np.outer(observed.sum(1), observed.sum(0)) * distance).sum() / observed.sum()
    return float(1 - (observed * distance).sum() / by_chance) if by_chance else None


class Ranking:
    """One label's scores against the rest, for the ROC curve."""

    def __init__(self, scores: NDArray[np.float64], positive: NDArray[np.bool_]) -> None:
        levels, level = np.unique(-scores, return_inverse=True)
        self._cells, self._size = 2 * level + positive, 2 * len(levels)

    def _counts(self, weights: Counts | None) -> Counts:
        """Negatives and positives at each score, from the highest."""
        return np.bincount(self._cells, weights, self._size).astype(float).reshape(-1, 2).T

    def curve(self) -> Counts:
        """False and true positive rates."""
        passed = np.pad(self._counts(None).cumsum(1), ((0, 0), (1, 0)))
        return np.asarray(passed / passed[:, -1:])

    def area(self, weights: Counts | None = None) -> float:
        """NaN without both positives and negatives. A tie counts half."""
        negatives, positives = self._counts(weights)
        pairs = negatives.sum() * positives.sum()
        return float(negatives @ (positives.cumsum() - positives / 2) / pairs) if pairs else float("nan")


def calibration_error(confidence: NDArray[np.float64], right: NDArray[np.bool_]) -> tuple[float, float]:
    """Over five bins of equal size. Also what a perfectly calibrated model stays under 19 times in 20."""
    bins = np.argsort(np.argsort(confidence, kind="stable")) * 5 // len(confidence)

    def error(outcomes: NDArray[np.bool_]) -> float:
        return float(np.abs(np.bincount(bins, outcomes - confidence)).sum() / len(confidence))

    rng = np.random.default_rng(0)
    by_luck = [error(rng.random(len(confidence)) < confidence) for _ in range(1000)]
    return error(right), float(np.quantile(by_luck, 0.95))
