"""What the user asked `train`, `tune` or `ablate` to train."""

from dataclasses import dataclass, replace
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.framing import View
from edgepest.core.images import Size
from edgepest.core.progress import Progress
from edgepest.core.reading import Task
from edgepest.data.photos import DataSpec
from edgepest.data.split import Sides
from edgepest.data.unlabelled import read_unlabelled
from edgepest.models.backbones import Pretrained
from edgepest.models.catalogue import COMPACT, COUNTER, Architecture
from edgepest.training.recipe import DEFAULT, Recipe, find_recipe
from edgepest.workflows.training_set import TrainingSet
from edgepest.workflows.trials import Teacher, Trial

_MOST_UNLABELLED = 3000


@dataclass(frozen=True, kw_only=True)
class Plan:
    data: DataSpec
    model: str | None = None
    """None leaves the choice to the data."""
    recipe_name: str = DEFAULT
    epochs: int | None = None
    patience: int | None = None
    seed: int | None = None
    gan_share: float | None = None
    minutes: float | None = None
    """For each network that is trained."""
    folds: int | None = None
    view: View | None = None
    size: Size | None = None
    pretrained: Pretrained | None = Pretrained()
    swin_weights: str = "ms_in1k"
    teacher: Teacher | None = None
    unlabelled: Path | None = None
    task: Task | None = None
    """Known once the photos are read."""

    def __post_init__(self) -> None:
        Architecture.named(self.model or COMPACT, self.swin_weights)  # refuse a slip before any photo is read
        self.recipe()

    def gathered(self, progress: Progress) -> TrainingSet:
        photos = TrainingSet.gather(self.data, progress, self.model == COUNTER if self.model else None)
        if not self.unlabelled:
            return photos
        if photos.task != "count" and not self.teacher:
            raise BadInput("A classifier learns from unlabelled photos through a teacher. Use `distill`.")
        found = read_unlabelled(self.unlabelled, _MOST_UNLABELLED, progress, self.data.group_by)
        return replace(photos, unlabelled=found)

    def settled(self, photos: TrainingSet) -> "Plan":
        return replace(
            self, model=self.model or (COUNTER if photos.task == "count" else COMPACT), task=photos.task
        )

    def recipe(self) -> Recipe:
        found = find_recipe(
            self.recipe_name, self.model or COMPACT, self.pretrained is not None, self.task == "classes"
        )
        return found.changed(
            epochs=self.epochs, patience=self.patience, seed=self.seed, gan_share=self.gan_share
        )

    def _on(self, photos: TrainingSet, recipe: Recipe, sides: Sides, teacher: Teacher | None) -> Trial:
        architecture = Architecture.named(self.model or COMPACT, self.swin_weights)
        framing = photos.framing(architecture, sides, self.view, self.size)
        return Trial(architecture, self.pretrained, framing, recipe, sides, self.minutes, teacher)

    def trial(self, photos: TrainingSet, recipe: Recipe) -> Trial:
        sides = photos.split(recipe)
        return self._on(photos, recipe, sides, self.teacher and self.teacher.checked(photos, sides))

    def fold_trials(self, photos: TrainingSet, recipe: Recipe, keep_test: bool = False) -> list[Trial]:
        splits = photos.folds(self.folds, recipe, keep_test) if self.folds else []
        return [
            self._on(photos, recipe, sides, self.teacher and self.teacher.for_folds()) for sides in splits
        ]
