"""A trained model as the teacher of another. docs/distill.md has the method."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from edgepest.bench.eager import Eager
from edgepest.core import images
from edgepest.core.errors import BadInput
from edgepest.core.folder import ModelFolder
from edgepest.core.framing import Framing
from edgepest.core.images import Pixels
from edgepest.core.labels import folded
from edgepest.core.parallel import read_ahead
from edgepest.core.progress import Progress, silent, tracked
from edgepest.data.photos import TEST, TRAIN, Photo
from edgepest.data.seen import Seen
from edgepest.data.split import Sides
from edgepest.data.survey import Surveyed
from edgepest.evaluation.scoring import seen_in_training
from edgepest.models.backbones import Pretrained
from edgepest.models.catalogue import Architecture, load_network
from edgepest.runtime.grader import Grader
from edgepest.training import lesson_views
from edgepest.training.examples import Lessons, mapped
from edgepest.training.recipe import Recipe
from edgepest.workflows.training_set import TrainingSet, rows_of
from edgepest.workflows.trials import Lab, Trial

log = logging.getLogger(__name__)

_MOST_VIEWS, _VIEWS_A_TILE = 6000, 2


@dataclass(frozen=True)
class FolderTeacher:
    folder: ModelFolder
    pretrained: Pretrained | None
    """For training it again."""
    group_by: str | None
    anew: bool = False

    @classmethod
    def of(
        cls, folder: ModelFolder, photos: Sequence[Photo], pretrained: Pretrained | None, group_by: str | None
    ) -> "FolderTeacher":
        labels, found = folder.manifest.labels, sorted({photo.label for photo in photos})
        if set(map(folded, labels)) != set(map(folded, found)):
            raise BadInput(
                f"The teacher's labels are {', '.join(labels)}, and the photos' are {', '.join(found)}. "
                "Give photos of each of the teacher's labels, and no others."
            )
        return cls(folder, pretrained, group_by)

    @property
    def name(self) -> str:
        return self.folder.manifest.model_id

    def seen(self) -> Seen:
        return Seen.by(self.folder)

    def checked(self, photos: TrainingSet, sides: Sides) -> "FolderTeacher":
        test = [photos.items[row].photo for row in rows_of(sides, TEST)]
        if test and (seen := seen_in_training(self.folder, test, silent, self.group_by)).any():
            raise BadInput(
                f"The teacher learned from {test[seen.argmax()].path} or a relative, and it is in the test "
                "split. Train the teacher without those photos, or take them out of the split."
            )
        return self

    def for_folds(self) -> "FolderTeacher":
        training = self.folder.manifest.training
        if self.folder.manifest.task == "count" or not training or training.teacher:
            raise BadInput(
                "Each fold trains the teacher again, which a counter or a student does not allow. "
                "Leave out --folds, and score the student on a test split."
            )
        return replace(self, anew=True)

    def _grader(self, lab: Lab, trial: Trial) -> Grader:
        manifest, device = self.folder.manifest, str(lab.team.device)
        if not (self.anew and (training := manifest.training)):
            network = load_network(self.folder).to(memory_format=torch.channels_last)
            return Grader(manifest, Eager(network, device), "pytorch", "", self.folder.familiarity())
        recipe = Recipe.model_validate(training.recipe).changed(epochs=math.ceil(training.epochs))
        architecture = Architecture(manifest.architecture, manifest.backbone)
        pretrained = (self.pretrained or Pretrained()) if training.pretrained else None
        trainer, _ = lab.fit(own := Trial(architecture, pretrained, manifest.framing, recipe, trial.sides))
        known = lab.familiarity(own, trainer) if lab.photos.unlabelled else None
        manifest = manifest.model_copy(update={"labels": lab.photos.labels})
        return Grader(manifest, Eager(trainer.network, device), "pytorch", "", known)

    def lessons(self, lab: Lab, trial: Trial) -> Lessons:
        grader, framing, rng = (
            self._grader(lab, trial),
            trial.framing,
            np.random.default_rng(trial.recipe.seed),
        )
        items = [lab.photos.items[row] for row in rows_of(trial.sides, TRAIN)]
        items += lab.photos.unlabelled_for(trial.sides)
        order = [[*map(folded, grader.manifest.labels)].index(folded(label)) for label in lab.photos.labels]
        targets = []

        def labelled() -> Iterator[Pixels]:
            for view, raw in _views(items, framing, rng, lab.progress):
                with lab.team.autocast(trial.recipe.precision):
                    reading = grader.with_any_picture(not raw).grade(view)
                if reading.probabilities:
                    targets.append(np.take(list(reading.probabilities.values()), order))
                    yield framing.fit(view)

        if not (inputs := mapped(labelled(), lab.folder)):
            raise BadInput("The teacher refused every photo. `edgepest grade` with it says why.")
        log.info("%s labelled %d views.", self.name, len(inputs))
        return Lessons(inputs, np.array(targets, np.float32))


def _views(
    items: Sequence[Surveyed], framing: Framing, rng: np.random.Generator, progress: Progress
) -> Iterator[tuple[Pixels, bool]]:
    """Each with whether it may show anything at all, as a site's frames may. Those are not mixed."""
    counts = np.array(
        [_VIEWS_A_TILE * (len(framing.spans(item.size)) + bool(item.photo.label)) for item in items]
    )
    counts = rng.binomial(counts, min(1, _MOST_VIEWS / counts.sum()))
    rows, last = [row for row in rng.permutation(len(items)) if counts[row]], None
    pictures = read_ahead(lambda row: framing.decode(images.read_bytes(items[row].photo.path)), rows)
    for row, picture in zip(tracked(rows, len(rows), "Asking the teacher", progress), pictures, strict=True):
        raw = not items[row].photo.label
        for number in range(counts[row]):
            view = lesson_views.part_of(picture, framing, rng)
            if number and not raw and last is not None:
                view = lesson_views.mixed(view, last, framing, rng)
            yield view, raw
        last = last if raw else lesson_views.part_of(picture, framing, rng)
