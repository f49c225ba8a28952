"""Random search over the ranges of HyPest-Net's paper."""

import logging
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgepest.data.photos import TEST, VAL
from edgepest.training.loop import Diverged
from edgepest.training.recipe import Recipe
from edgepest.workflows.plan import Plan
from edgepest.workflows.trials import Lab

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Draw:
    number: int
    recipe: Recipe
    accuracy: float | None = None
    log_loss: float | None = None
    """None if the run diverged."""

    def to_dict(self) -> dict[str, object]:
        settings = self.recipe.model_dump(include={"rate", "batch", "dropout", "weight_decay"})
        return {"draw": self.number, **settings, "accuracy": self.accuracy, "log_loss": self.log_loss}


def drawn(base: Recipe, rng: random.Random) -> Recipe:
    rate, decay = (float(f"{10 ** rng.uniform(*powers):.2g}") for powers in ((-5, -2), (-6, -3)))
    return base.changed(
        rate=rate,
        backbone_rate=float(f"{min(1, rate * base.backbone_rate / (base.rate or rate)):.2g}"),
        weight_decay=decay,
        batch=rng.randint(8, 32),
        dropout=round(rng.uniform(0.2, 0.6), 2),
    )


def tune(plan: Plan, draws: int, lab: Lab) -> Iterator[Draw]:
    """Each draw is scored on the validation split or out of fold, and never on the test split."""
    plan = plan.settled(lab.photos)
    base = plan.recipe()
    rng = random.Random(base.seed)
    trials = plan.fold_trials(lab.photos, base, keep_test=True) or [plan.trial(lab.photos, base)]
    for number in range(1, draws + 1):
        log.info("Draw %d of %d", number, draws)
        recipe = drawn(base, rng)
        try:
            outcomes = lab.run_all([replace(t, recipe=recipe) for t in trials], TEST if plan.folds else VAL)
        except Diverged:
            yield Draw(number, recipe)
            continue
        scored = lab.pooled(outcomes)
        likelihoods = np.maximum(scored.probabilities[np.arange(len(scored.truth)), scored.truth], 1e-9)
        yield Draw(
            number, recipe, float((scored.answers == scored.truth).mean()), float(-np.log(likelihoods).mean())
        )
