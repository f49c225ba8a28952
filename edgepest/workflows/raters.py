"""Grade the photos that people graded, and compare."""

import logging
from pathlib import Path

import numpy as np

from edgepest.core.folder import ModelFolder
from edgepest.core.progress import Progress, tracked
from edgepest.data.families import connected, same_group
from edgepest.data.photos import Photo
from edgepest.data.ratings import Ratings
from edgepest.evaluation import agreement
from edgepest.evaluation.scoring import seen_in_training
from edgepest.runtime.files import grade_photos
from edgepest.runtime.grader import Grader

log = logging.getLogger(__name__)


def compare_with_raters(
    grader: Grader, folder: ModelFolder, ratings: Ratings, progress: Progress
) -> agreement.Agreement:
    paths, labels, answers = list(ratings.groups), grader.manifest.labels, []
    if seen := seen_in_training(folder, [Photo(path, path.name, "") for path in paths], progress).sum():
        log.warning(
            "Training used %d of these photos or their copies, so the comparison flatters the model.", seen
        )
    for reading in tracked(grade_photos(grader, paths), len(paths), "Grading", progress):
        if not reading.probabilities:
            log.warning("Scored as wrong: %s: %s.", reading.source, reading.reason)
        answers.append(
            np.argmax(list(reading.probabilities.values())) if reading.probabilities else len(labels)
        )

    def in_order(grades: dict[Path, int]) -> agreement.Grades:
        return np.array([grades.get(path, agreement.MISSING) for path in paths])

    return agreement.compare(
        np.array(answers),
        {name: in_order(grades) for name, grades in ratings.by_rater.items()},
        in_order(ratings.truth) if ratings.truth else None,
        labels,
        grader.manifest.task != "classes",
        np.array(connected(len(paths), same_group(ratings.groups.values()))),
    )
