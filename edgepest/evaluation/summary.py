"""Every figure of a set of predictions, each with its bootstrap interval."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepest.core.labels import starts_healthy
from edgepest.core.manifest import Interval
from edgepest.evaluation import metrics
from edgepest.evaluation.intervals import stratified_draws, wilson
from edgepest.evaluation.predictions import Predictions

OVERALL = (
    *("accuracy", "macro_precision", "macro_recall", "macro_specificity", "macro_f1", "macro_auc"),
    *("quadratic_kappa", "infested_read_as_healthy", "count_mae"),
)
BY_LABEL = ("precision", "recall", "specificity", "f1", "auc")


@dataclass(frozen=True)
class Figure:
    value: float
    interval: Interval


def _bounded(figure: Figure, groups: int) -> Figure:
    """Where resampling cannot move it, a figure gets the interval of a share of that many groups.

    That is Clopper and Pearson's exact bound for none or all, and otherwise Wilson's.
    """
    least, (low, high) = 0.025 ** (1 / groups), figure.interval
    if high - low > 1e-9 or low < 0:
        return figure
    exact = {0.0: (0.0, 1 - least), 1.0: (least, 1.0)}
    return Figure(figure.value, exact.get(figure.value) or wilson(figure.value * groups, groups))


def _flat(figures: dict[str, Figure | None]) -> Iterator[tuple[str, Any]]:
    for name, figure in figures.items():
        yield name, figure and figure.value
        yield f"{name}_interval", figure and figure.interval


@dataclass(frozen=True)
class Summary:
    """A figure is None where it has no meaning."""

    images: int
    groups: int
    refused: int
    labels: list[str]
    confusion: list[list[int]]
    overall: dict[str, Figure | None]
    by_label: dict[str, dict[str, Figure | None]]
    calibration_error: float | None
    calibration_limit: float | None
    """What chance alone explains."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "groups": self.groups,
            "refused": self.refused,
            **dict(_flat(self.overall)),
            "calibration_error": self.calibration_error,
            "calibration_limit": self.calibration_limit,
            "labels": self.labels,
            "confusion": self.confusion,
            "by_label": {label: dict(_flat(figures)) for label, figures in self.by_label.items()},
        }


def summarise(predictions: Predictions) -> Summary:
    truth, answers, labels = predictions.truth, predictions.answers, predictions.labels
    ordered, healthy_first = predictions.task != "classes", starts_healthy(labels)
    errors = predictions.count_errors
    rankings = [metrics.Ranking(scores, truth == n) for n, scores in enumerate(predictions.probabilities.T)]

    def figures(weights: metrics.Counts) -> NDArray[np.float64]:
        """`OVERALL`, and then `BY_LABEL` for each label."""
        matrix = metrics.confusion(truth, answers, len(labels), weights)
        areas = np.array([ranking.area(weights) for ranking in rankings])
        each = {**metrics.by_label(matrix), "auc": areas}
        each["recall"][matrix.sum(1) == 0] = np.nan
        each["specificity"][matrix.sum(1) == matrix.sum()] = np.nan
        each["precision"][matrix.sum(0)[:-1] == 0] = np.nan
        each["f1"][np.isnan(each["recall"]) & np.isnan(each["precision"])] = np.nan
        whole = {
            **metrics.overall(matrix),
            "count_mae": None if errors is None else np.average(errors, weights=weights),
            "macro_auc": np.nanmean(areas) if np.isfinite(areas).any() else None,
            "quadratic_kappa": metrics.quadratic_kappa(matrix) if ordered else None,
            "infested_read_as_healthy": (
                metrics.infested_read_as_healthy(matrix) if ordered and healthy_first else None
            ),
        }
        rows = np.stack([each[name] for name in BY_LABEL], 1)
        return np.concatenate([np.array([whole[name] for name in OVERALL], float), rows.ravel()])

    draws = np.array([figures(weights) for weights in stratified_draws(truth, predictions.family)])
    found = (
        None
        if np.isnan(value)
        else Figure(float(value), tuple(np.nanquantile(spread, [0.025, 0.975]).tolist()))
        for value, spread in zip(figures(np.ones(len(truth))), draws.T, strict=True)
    )
    matrix = metrics.confusion(truth, answers, len(labels)).astype(int)

    def share(name: str, among: NDArray[np.bool_]) -> Figure | None:
        figure = next(found)
        groups = len(set(predictions.family[among]))
        return _bounded(figure, groups) if figure and name != "count_mae" else figure

    def among(name: str, label: int) -> NDArray[np.bool_]:
        own, answered = truth == label, answers == label
        return np.asarray({"precision": answered, "specificity": ~own, "f1": own | answered}.get(name, own))

    answered, calibration = answers < len(labels), None
    if answered.any():
        confidence = predictions.probabilities.max(1)
        calibration = metrics.calibration_error(confidence[answered], (answers == truth)[answered])
    return Summary(
        calibration_error=calibration and calibration[0],
        calibration_limit=calibration and calibration[1],
        images=len(truth),
        groups=len(set(predictions.family)),
        refused=int(matrix[:, -1].sum()),
        labels=labels,
        confusion=matrix.tolist(),
        overall={name: share(name, truth >= (name == "infested_read_as_healthy")) for name in OVERALL},
        by_label={
            label: {name: share(name, among(name, n)) for name in BY_LABEL} for n, label in enumerate(labels)
        },
    )
