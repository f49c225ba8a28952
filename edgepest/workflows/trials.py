"""One network trained on one split: the unit of `train`, its folds, `tune` and `ablate`."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from edgepest.core import disk
from edgepest.core.count_framing import CountFraming
from edgepest.core.errors import BadInput
from edgepest.core.familiarity import Familiarity
from edgepest.core.framing import Framing
from edgepest.core.images import Pixels, swap_channels
from edgepest.core.progress import Progress
from edgepest.core.settings import Record
from edgepest.data.photos import TEST, TRAIN, VAL, label_indices
from edgepest.data.seen import Seen
from edgepest.data.split import Sides
from edgepest.evaluation.curves import Epoch
from edgepest.evaluation.predictions import Predictions
from edgepest.models.backbones import Pretrained
from edgepest.models.catalogue import COUNTER, Architecture
from edgepest.models.counter import InsectCounter
from edgepest.runtime.density import whole
from edgepest.runtime.frame_check import frame_fault
from edgepest.training import gan
from edgepest.training.checkpoint import State, saved_state
from edgepest.training.counter_loop import UNLABELLED_A_PHOTO, CounterTrainer
from edgepest.training.examples import Examples, Lessons
from edgepest.training.familiarise import learn_familiarity
from edgepest.training.loop import Trainer
from edgepest.training.recipe import Recipe
from edgepest.training.team import Team, launched_in_team
from edgepest.workflows.training_set import TrainingSet, decoded, rows_of

log = logging.getLogger(__name__)

OUTCOMES = "trial-*.sealed"


class Teacher(Protocol):
    @property
    def name(self) -> str: ...

    def seen(self) -> Seen: ...

    def checked(self, photos: TrainingSet, sides: Sides) -> "Teacher":
        """Itself, if it has not seen the test split."""

    def for_folds(self) -> "Teacher":
        """One that learns again from each trial's training split."""

    def lessons(self, lab: "Lab", trial: "Trial") -> Lessons: ...


@dataclass(frozen=True)
class Trial:
    architecture: Architecture
    pretrained: Pretrained | None
    framing: Framing
    recipe: Recipe
    sides: Sides
    minutes: float | None = None
    teacher: Teacher | None = None

    def __post_init__(self) -> None:
        if not (self.recipe.epochs or self.recipe.probe):
            raise BadInput("A recipe of 0 epochs learns nothing. Raise `epochs`, or set `probe = true`.")
        if self.recipe.probe and not self.starts_pretrained:
            raise BadInput(
                f"A probe needs pretrained weights, and {self.architecture.name} starts with none."
            )
        if (self.architecture.name == COUNTER) != isinstance(self.framing, CountFraming):
            raise BadInput("The counter sees photos at a scale of its own, so it cannot be a row of a study.")
        if self.architecture.name == COUNTER and not self.recipe.suits_counter:
            raise BadInput("This recipe is for a classifier. Use the default, or add --model compact.")
        if self.teacher and not self.recipe.epochs:
            raise BadInput(
                "A student learns from its teacher in epochs, and this recipe has none. Use another."
            )

    @property
    def starts_pretrained(self) -> bool:
        return bool(self.pretrained and self.architecture.backbone)


class Outcome(Record):
    scores: dict[int, list[float]]
    """By row of the training set, for the split that was asked for."""
    counts: dict[int, int] = {}
    curve: list[Epoch]
    minutes: float

    @classmethod
    def of(cls, trainer: Trainer, state: State, examples: Examples, rows: Sequence[int]) -> "Outcome":
        counts = trainer.counts(examples)
        return cls(
            scores=dict(zip(rows, trainer.scores(examples).tolist(), strict=True)),
            counts={} if counts is None else dict(zip(rows, map(whole, counts), strict=True)),
            curve=state.curve,
            minutes=state.spent_s / 60,
        )


@dataclass
class Lab:
    """Runs trials on one set. `folder` keeps their outcomes, so that a killed study repeats at most one."""

    photos: TrainingSet
    folder: Path
    team: Team
    progress: Progress
    sample_sheet: Pixels | None = None
    """Of the last GAN."""
    _invented: dict[str, tuple[Examples, Pixels]] = field(default_factory=dict)

    @classmethod
    def alone(cls, photos: TrainingSet, folder: Path, progress: Progress) -> "Lab":
        if launched_in_team():
            raise BadInput("Only `train` runs in several processes. Start this command without a launcher.")
        folder.mkdir(parents=True, exist_ok=True)
        return cls(photos, folder, Team.alone(), progress)

    def key(self, trial: Trial) -> str:
        """The same for trials that would give the same network."""
        sides = zip(self.photos.items, trial.sides, strict=True)
        settings: tuple[object, ...] = (
            (trial.architecture.name, trial.architecture.backbone, trial.starts_pretrained, trial.minutes),
            (trial.framing.view, tuple(trial.framing.input_size), self.photos.labels, self.team.size),
            sorted(trial.recipe.model_dump(exclude_defaults=True).items()),
            [(item.hash, item.photo.label, side) for item, side in sides],
        )
        if self.photos.task == "count":
            settings += (self.photos.counting, [item.photo.boxes for item in self.photos.items])
        if trial.teacher or self.photos.unlabelled:
            settings += (trial.teacher and trial.teacher.name, [item.hash for item in self.photos.unlabelled])
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:24]

    def examples(self, trial: Trial, side: str) -> Examples:
        return self.photos.examples(rows_of(trial.sides, side), trial.framing, self.folder, self.progress)

    def _with_invented(self, trial: Trial, train: Examples) -> Examples:
        """The GAN sees the training split alone. Trials on the same split share one."""
        recipe = trial.recipe
        key = repr((trial.sides, trial.framing, recipe.gan_share, recipe.gan_steps, recipe.seed))
        if key not in self._invented:
            self._invented[key] = gan.invent(train, len(self.photos.labels), recipe, self.team, self.progress)
        invented, self.sample_sheet = self._invented[key]
        return train + invented

    def fit(
        self, trial: Trial, saved: Path | None = None, spare_s: float | None = None
    ) -> tuple[Trainer, State]:
        """`saved` is where to keep the run's state.

        With `spare_s`, the trial's minutes also cover that much other work, and loading. Without, they are
        all for training, so that the rows of a study get the same.
        """
        began, key = time.monotonic(), self.key(trial)
        state = saved_state(saved, key) if saved else State()
        self.team.require_same((key, state.step), "their photos, settings or saved state")
        lessons = trial.teacher.lessons(self, trial) if trial.teacher else None
        torch.manual_seed(trial.recipe.seed)
        network = trial.architecture.build(
            len(self.photos.labels), None if state.step else trial.pretrained, trial.framing.input_size
        )
        train, val = self.examples(trial, TRAIN), self.examples(trial, VAL)
        if trial.recipe.gan_share:
            train = self._with_invented(trial, train)
        budget_s = 60 * trial.minutes if trial.minutes else math.inf
        if spare_s is not None:
            budget_s = max(budget_s - spare_s - (time.monotonic() - began), budget_s / 4)
        trainer: Trainer
        if isinstance(network, InsectCounter) and isinstance(trial.framing, CountFraming):
            network.grade_by(self.photos.counting)
            extra = self.photos.unlabelled_for(trial.sides)[: UNLABELLED_A_PHOTO * len(train)]
            pictures = decoded(extra, trial.framing, self.folder, self.progress)
            sound = [one for one in pictures if not frame_fault(swap_channels(one))]
            trainer = CounterTrainer(network, train, val, trial.framing, trial.recipe, self.team, sound)
        else:
            trainer = Trainer(
                network, train, val, trial.framing, trial.recipe, self.team, lessons, trial.starts_pretrained
            )
        return trainer, trainer.fit(state, saved, budget_s, self.progress)

    def familiarity(self, trial: Trial, trainer: Trainer) -> Familiarity:
        rows = rows_of(trial.sides, TRAIN) + rows_of(trial.sides, VAL)
        pictures = [*trainer.train.inputs[: trial.sides.count(TRAIN)], *trainer.val.inputs]  # none of a GAN's
        by_subject = self.photos.task == "classes" and trial.starts_pretrained
        return learn_familiarity(
            trainer, pictures, [self.photos.family[row] for row in rows], by_subject, self.progress
        )

    def seen(self, trial: Trial) -> Seen:
        """All that the network learned from, at first or second hand."""
        labelled = [self.photos.items[row] for row in rows_of(trial.sides, TRAIN, VAL)]
        own = Seen.of(labelled + self.photos.unlabelled_for(trial.sides))
        return own + trial.teacher.seen() if trial.teacher else own

    def run(self, trial: Trial, scored: str = TEST, spare_s: float | None = None) -> Outcome:
        """Train, and score one split."""
        path = self.folder / OUTCOMES.replace("*", f"{self.key(trial)}-{scored}")
        if stored := self.team.agreed(disk.read_sealed(path)):
            return Outcome.model_validate_json(stored)
        trainer, state = self.fit(trial, spare_s=spare_s)
        examples = trainer.val if scored == VAL else self.examples(trial, scored)
        outcome = Outcome.of(trainer, state, examples, rows_of(trial.sides, scored))
        if self.team.leads:
            disk.write_sealed(path, outcome.model_dump_json().encode())
        return outcome

    def run_all(
        self, trials: Sequence[Trial], scored: str = TEST, spare_s: float | None = None
    ) -> list[Outcome]:
        outcomes = []
        for number, trial in enumerate(trials, 1):
            if len(trials) > 1:
                log.info("Fold %d of %d", number, len(trials))
            outcomes.append(self.run(trial, scored, spare_s))
        return outcomes

    def pooled(self, outcomes: Sequence[Outcome]) -> Predictions:
        scores = dict(sorted(pair for outcome in outcomes for pair in outcome.scores.items()))
        counts = dict(sorted(pair for outcome in outcomes for pair in outcome.counts.items()))
        photos = [self.photos.items[row].photo for row in scores]
        return Predictions(
            task=self.photos.task,
            labels=self.photos.labels,
            photos=photos,
            truth=np.array(label_indices(photos, self.photos.labels)),
            probabilities=np.array(list(scores.values())),
            family=np.array([self.photos.family[row] for row in scores]),
            counts=np.array(list(counts.values())) if counts else None,
        )
