"""A model against people who graded the same photos."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from edgepest.core.manifest import Interval
from edgepest.evaluation.intervals import mean_interval

MISSING = -1
_PERMUTATIONS = 9999

Grades = NDArray[np.int64]


@dataclass(frozen=True)
class Icc:
    value: float
    interval: Interval
    p: float
    images: int
    raters: int


def icc_3k(ratings: Grades) -> Icc | None:
    """Shrout and Fleiss's ICC(3,k), over the rows that every rater filled. None if those do not differ."""
    table = ratings[(ratings != MISSING).all(1)].astype(float)
    images, raters = table.shape
    if images < 2 or raters < 2 or not table.mean(1).var():
        return None
    between_df, error_df = images - 1, (images - 1) * (raters - 1)
    between = raters * table.mean(1).var(ddof=1)
    error = np.square(table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()).sum() / error_df
    low, high = 1 - error / between * stats.f.ppf([0.975, 0.025], between_df, error_df)
    p = stats.f.sf(between / error, between_df, error_df) if error else 0.0
    return Icc(float(1 - error / between), (float(low), float(high)), float(p), images, raters)


@dataclass(frozen=True)
class Comparison:
    images: int
    model_accuracy: float
    rater_accuracy: float
    difference: float
    difference_interval: Interval
    p: float
    """Two-sided. For a single grade it is Holm-corrected over the grades."""


@dataclass(frozen=True)
class Agreement:
    reference: str
    overall: Comparison
    by_grade: dict[str, Comparison]
    by_rater: dict[str, float | None]
    icc: Icc | None


def _consensus(ratings: Grades, ordered: bool) -> Grades:
    """Each row's lower median or, without an order, its commonest label."""
    given = [row[row != MISSING] for row in ratings]
    pick = (
        (lambda row: np.sort(row)[(len(row) - 1) // 2])
        if ordered
        else (lambda row: np.bincount(row).argmax())
    )
    return np.array([pick(row) if len(row) else MISSING for row in given])


def _sign_flip_p(gains: NDArray[np.float64], family: Grades) -> float:
    """If model and people did equally well, each family's difference would as likely have the other sign."""
    sums = np.bincount(np.unique(family, return_inverse=True)[1], gains)
    rng = np.random.default_rng(0)
    flipped = np.array([rng.choice((-1, 1), len(sums)) @ sums for _ in range(_PERMUTATIONS)])
    return float((1 + (np.abs(flipped) >= abs(sums.sum()) - 1e-9).sum()) / (1 + _PERMUTATIONS))


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    raised = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(raised, 1)[np.argsort(order)]]


def compare(
    answers: Grades,
    ratings: dict[str, Grades],
    truth: Grades | None,
    labels: list[str],
    ordered: bool,
    family: Grades,
) -> Agreement:
    """Without `truth`, each rater and the model are judged alike, by the consensus of the other raters."""
    table = np.stack(list(ratings.values()), 1)
    others = (np.delete(table, rater, 1) for rater in range(len(ratings)))
    judge = np.stack([_consensus(rest, ordered) if truth is None else truth for rest in others], 1)
    counted = (table != MISSING) & (judge != MISSING)
    people_right, model_right = (table == judge) & counted, (answers[:, None] == judge) & counted
    gained = model_right.astype(int) - people_right
    # A vote belongs to its judge's grade. A consensus that included the rater would favour the rater.
    subsets = {label: counted & (judge == number) for number, label in enumerate(labels)}
    subsets = {label: votes for label, votes in subsets.items() if votes.any()}

    def by_photo(values: NDArray[Any], votes: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Each photo's share of the mean over these votes. All its votes together weigh the same."""
        weights = (votes / np.maximum(counted.sum(1, keepdims=True), 1))[votes.any(1)]
        return np.asarray((values[votes.any(1)] * weights).sum(1) / weights.sum(1).mean())

    def p_of(votes: NDArray[np.bool_]) -> float:
        return _sign_flip_p(by_photo(gained, votes), family[votes.any(1)])

    def comparison(votes: NDArray[np.bool_], p: float) -> Comparison:
        gains = by_photo(gained, votes)
        return Comparison(
            images=len(gains),
            model_accuracy=float(by_photo(model_right, votes).mean()),
            rater_accuracy=float(by_photo(people_right, votes).mean()),
            difference=float(gains.mean()),
            difference_interval=mean_interval(gains, family[votes.any(1)]),
            p=p,
        )

    corrected = holm([p_of(votes) for votes in subsets.values()])
    scores = zip(ratings, people_right.sum(0), counted.sum(0), strict=True)
    return Agreement(
        reference="the other raters" if truth is None else "the true labels",
        overall=comparison(counted, p_of(counted)),
        by_grade={
            label: comparison(rows, p) for (label, rows), p in zip(subsets.items(), corrected, strict=True)
        },
        by_rater={name: float(right / count) if count else None for name, right, count in scores},
        icc=icc_3k(table) if ordered else None,
    )
