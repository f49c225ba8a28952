"""What is in a set, and what is wrong with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from edgepest.core.errors import BadInput, Unreadable
from edgepest.core.labels import choose_labels
from edgepest.core.progress import Progress
from edgepest.data.families import connected, families, members
from edgepest.data.photos import TEST, TRAIN, VAL, DataSpec
from edgepest.data.read import read_photos
from edgepest.data.survey import Surveyed, survey_each
from edgepest.data.twins import twin_pairs


@dataclass(frozen=True)
class Related:
    photos: list[str]
    labels: list[str]
    splits: list[str]
    exact: bool
    """Whether all have the same bytes."""

    @classmethod
    def of(cls, items: Sequence[Surveyed]) -> "Related":
        return cls(
            photos=[item.photo.name for item in items],
            labels=sorted({item.photo.label for item in items}),
            splits=sorted({item.photo.split or TRAIN for item in items}),
            exact=len({item.hash for item in items}) == 1,
        )


@dataclass(frozen=True)
class Audit:
    images: int
    task: str | None
    labels: list[str]
    label_problem: str | None
    """Why `train` would ask about the labels."""
    classes: dict[str, int]
    splits: dict[str, dict[str, int]]
    imbalance: float
    """How many times as common the commonest label is as the rarest."""
    unreadable: dict[str, str]
    duplicates: list[Related]
    conflicts: list[Related]
    """Duplicates with more than one label."""
    leaks: list[Related]
    """Duplicates or groups in more than one declared split."""

    @property
    def has_faults(self) -> bool:
        return bool(self.label_problem or self.unreadable or self.conflicts or self.leaks)


def _sets(items: Sequence[Surveyed], family: Sequence[int]) -> list[Related]:
    return [Related.of([items[row] for row in rows]) for rows in members(family) if len(rows) > 1]


def audit(data: DataSpec, progress: Progress) -> Audit:
    photos = read_photos(data)
    results = list(survey_each(photos, progress))
    items = [result for result in results if isinstance(result, Surveyed)]
    counts = Counter(photo.label for photo in photos)
    task, labels, problem = None, sorted(counts), None
    try:
        task, labels = choose_labels(counts, data.grades, data.classes, data.known_order(photos))
    except BadInput as error:
        problem = str(error)
    by_split = Counter((photo.split or TRAIN, photo.label) for photo in photos)
    sides = [side for side in (TRAIN, VAL, TEST) if any(by_split[side, label] for label in labels)]
    copies = list(twin_pairs([item.thumbnail for item in items]))
    duplicates = _sets(items, connected(len(items), copies))
    return Audit(
        images=len(photos),
        task=task,
        labels=labels,
        label_problem=problem,
        classes={label: counts[label] for label in labels},
        splits={side: {label: by_split[side, label] for label in labels} for side in sides},
        imbalance=max(counts.values()) / min(counts.values()),
        unreadable={
            p.name: str(r) for p, r in zip(photos, results, strict=True) if isinstance(r, Unreadable)
        },
        duplicates=duplicates,
        conflicts=[related for related in duplicates if len(related.labels) > 1],
        leaks=[related for related in _sets(items, families(items, copies)) if len(related.splits) > 1],
    )
