"""Score a model on labelled photos, through the same code that grades in the field."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepest.core.folder import ModelFolder
from edgepest.core.progress import Progress, silent, tracked
from edgepest.core.reading import Reading
from edgepest.data import twins
from edgepest.data.families import connected, same_group
from edgepest.data.photos import TEST, TRAIN, VAL, Photo, label_indices
from edgepest.data.read import loose_group
from edgepest.data.seen import Seen
from edgepest.data.survey import Surveyed, survey_each
from edgepest.evaluation.predictions import Predictions
from edgepest.evaluation.summary import Summary, summarise
from edgepest.runtime.files import grade_photos
from edgepest.runtime.grader import Grader

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    split: str
    readings: list[Reading]
    predictions: Predictions
    summary: Summary
    seen: NDArray[np.bool_]
    """Whether training used the photo, a copy of it, or another of its group."""

    @property
    def unseen_accuracy(self) -> float | None:
        right = self.predictions.answers == self.predictions.truth
        return None if self.seen.all() else float(right[~self.seen].mean())

    def to_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self.readings[0], key) for key in ("model", "backend", "precision")},
            "split": self.split,
            "seen_in_training": int(self.seen.sum()),
            "unseen_accuracy": self.unseen_accuracy,
            "statuses": Counter(reading.status for reading in self.readings),
            **self.summary.to_dict(),
        }


def _surveyed(photos: Sequence[Photo], progress: Progress) -> list[tuple[Photo, Surveyed | None]]:
    pairs = zip(photos, survey_each(photos, progress), strict=True)
    return [(photo, result if isinstance(result, Surveyed) else None) for photo, result in pairs]


def _chosen(
    folder: ModelFolder, photos: Sequence[Photo], progress: Progress
) -> tuple[str, list[tuple[Photo, Surveyed | None]]]:
    """The declared test split; or the one that training drew from these photos; or else all of them."""
    declared = [photo for photo in photos if photo.split == TEST]
    pairs = _surveyed(declared or photos, progress)
    held, present = set(folder.manifest.split.get(TEST, [])), {item.hash for _, item in pairs if item}
    if (
        not declared
        and 2 * len(held & present) > len(held)
        and not present.isdisjoint(folder.manifest.split[TRAIN])
    ):
        return TEST, [(photo, item) for photo, item in pairs if item and item.hash in held]
    return TEST if declared else "all", pairs


def _relations(
    folder: ModelFolder, pairs: Sequence[tuple[Photo, Surveyed | None]], group_by: str | None
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each photo's family, and whether it was seen. A pack has no thumbnails, so knows only exact copies."""
    learned = (seen := Seen.by(folder)).thumbnails
    readable = {row: item for row, (_, item) in enumerate(pairs) if item}
    count, rows = len(pairs) + len(learned), [*readable, *range(len(pairs), len(pairs) + len(learned))]
    found = twins.twin_pairs([*(item.thumbnail for item in readable.values()), *learned])
    copies = [(rows[one], rows[other]) for one, other in found]
    original = np.array(connected(count, copies))
    hashes = {*folder.manifest.split.get(TRAIN, []), *folder.manifest.split.get(VAL, [])}
    same_bytes = np.array([bool(item and item.hash in hashes) for _, item in pairs])
    family = connected(count, [*copies, *same_group(photo.group for photo, _ in pairs)])
    groups = {loose_group(name, group_by) for name in seen.names} - {None} if group_by else set()
    related = np.array([photo.group in groups for photo, _ in pairs])
    copied = np.isin(original[: len(pairs)], original[len(pairs) :])
    return np.array(family[: len(pairs)]), same_bytes | copied | related


def seen_in_training(
    folder: ModelFolder, photos: Sequence[Photo], progress: Progress, group_by: str | None = None
) -> NDArray[np.bool_]:
    return _relations(folder, _surveyed(photos, progress), group_by)[1]


def evaluate(
    grader: Grader,
    folder: ModelFolder,
    photos: Sequence[Photo],
    progress: Progress = silent,
    group_by: str | None = None,
) -> Evaluation:
    """A photo that gets no label counts as wrong."""
    labels = grader.manifest.labels
    label_indices([photo for photo in photos if photo.split == TEST] or photos, labels)  # refuse before work
    split, pairs = _chosen(folder, photos, progress)
    scored = [photo for photo, _ in pairs]
    graded = grade_photos(grader, [photo.path for photo in scored])
    readings = list(tracked(graded, len(scored), "Scoring", progress))
    for reading in readings:
        if not reading.probabilities:
            log.warning("Scored as wrong: %s: %s.", reading.source, reading.reason)
    family, seen = _relations(folder, pairs, group_by)
    predictions = Predictions(
        task=folder.manifest.task,
        labels=labels,
        photos=scored,
        truth=np.array(label_indices(scored, labels)),
        probabilities=np.array([[r.probabilities.get(label, 0.0) for label in labels] for r in readings]),
        family=family,
        counts=np.array([r.count or 0 for r in readings]) if grader.manifest.task == "count" else None,
    )
    return Evaluation(split, readings, predictions, summarise(predictions), seen)
