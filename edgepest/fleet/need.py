"""Which plots need a walk. A camera is one plant, however many frames or models it has."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from edgepest.core.errors import BadInput
from edgepest.core.labels import folded
from edgepest.core.manifest import Interval
from edgepest.evaluation.intervals import wilson
from edgepest.fleet.config import Threshold
from edgepest.runtime.store.series import Series

RECENT_S = 36 * 3600
"""A grade from yesterday still says where to go this morning."""


def reaches(series: Series, label: str, count: float | None, threshold: Threshold | None) -> bool | None:
    """None where the threshold is not for this model. With none, the upper half of the grades reach it."""
    level = series.level(label)
    if isinstance(threshold, int):
        return count >= threshold if series.latest.task == "count" and count is not None else None
    if threshold is None:
        return None if level is None else level >= 0.5
    if not (own := next((name for name in series.labels if folded(name) == folded(threshold)), None)):
        return None
    return label == own if level is None else level >= (series.level(own) or 0)


def require_applies(threshold: Threshold | None, scales: Sequence[tuple[str, Sequence[str]]]) -> None:
    """`scales` are the models' tasks and labels."""
    if isinstance(threshold, int) and not any(task == "count" for task, _ in scales):
        raise BadInput(f"The threshold {threshold} is a count, and no model counts. Give a grade's name.")
    known = {folded(label): label for _, labels in scales for label in labels}
    if isinstance(threshold, str) and folded(threshold) not in known:
        raise BadInput(f"No model has the label '{threshold}'. Use one of: {', '.join(known.values())}.")


def in_words(threshold: Threshold | None, blocks: Iterable["Block"]) -> str:
    scales = (plant.series.labels for block in blocks for plant in block.plants)
    if threshold is None and len(middles := {labels[len(labels) // 2] for labels in scales}) == 1:
        threshold = middles.pop()
    if threshold is None:
        return "in the upper half of their grades"
    return f"with {threshold} insects or more" if isinstance(threshold, int) else f"{threshold} or worse"


@dataclass(frozen=True)
class Plant:
    series: Series
    label: str
    count: float | None
    over: bool

    @property
    def need(self) -> tuple[bool, float, float]:
        return self.over, self.series.level(self.label) or 0, self.count or 0


def plants(grades: Iterable[tuple[Series, str, float | None]], threshold: Threshold | None) -> list[Plant]:
    """From each series' label and count. The neediest first, and each camera by its worst model."""
    judged = (
        Plant(series, label, count, over)
        for series, label, count in grades
        if (over := reaches(series, label, count, threshold)) is not None
    )
    worst: dict[tuple[str, str], Plant] = {}
    for plant in sorted(judged, key=lambda plant: plant.need, reverse=True):
        worst.setdefault(plant.series.camera, plant)
    return list(worst.values())


@dataclass(frozen=True)
class Block:
    """A field, a plot, or a day of one."""

    field: str
    plot: str | None
    cameras: int
    plants: Sequence[Plant]

    @property
    def over(self) -> int:
        return sum(plant.over for plant in self.plants)

    @property
    def share(self) -> float:
        return self.over / max(1, len(self.plants))

    @property
    def interval(self) -> Interval:
        return wilson(self.over, len(self.plants))

    @property
    def by_label(self) -> Counter[str]:
        return Counter(plant.label for plant in self.plants)

    @property
    def need(self) -> tuple[float, float]:
        """The share that is surely over the threshold, and then the mean grade."""
        levels = [plant.need[1] for plant in self.plants]
        return round(self.interval[0], 9), sum(levels) / len(levels) if levels else -1


def cameras_in(series: Iterable[Series]) -> int:
    return len({one.camera for one in series})


def field_of(series: Series) -> str:
    return series.latest.field or ""


def blocks(
    series: Iterable[Series],
    now: datetime,
    threshold: Threshold | None,
    by_plot: bool,
    within_s: float = RECENT_S,
) -> list[Block]:
    """The neediest first."""
    members: dict[tuple[str, str | None], list[Series]] = defaultdict(list)
    for one in series:
        members[field_of(one), (one.latest.plot or "") if by_plot else None].append(one)
    found = []
    for (field, plot), own in members.items():
        grades = (
            (one, str(one.graded.steady_label), one.graded.steady_count)
            for one in own
            if one.graded and abs(now.timestamp() - one.graded.unix_s) < within_s
        )
        found.append(Block(field, plot, cameras_in(own), plants(grades, threshold)))
    return sorted(found, key=lambda block: block.need, reverse=True)
