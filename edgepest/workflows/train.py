"""From labelled photos to a model folder."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from edgepest.core import familiarity
from edgepest.core import folder as folders
from edgepest.core.count_framing import CountFraming
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Pixels, read_bytes
from edgepest.core.manifest import Manifest, Purpose, Training
from edgepest.core.parallel import read_ahead
from edgepest.core.progress import Progress, silent
from edgepest.data.photos import TEST, TRAIN, VAL
from edgepest.export import package
from edgepest.models.counter import SHARPNESS
from edgepest.models.network import Network
from edgepest.runtime import detail, frame_check
from edgepest.runtime.prepared import Prepared
from edgepest.training.checkpoint import State, saved_state
from edgepest.training.team import Team
from edgepest.workflows.plan import Plan
from edgepest.workflows.train_report import write_report
from edgepest.workflows.training_set import TrainingSet, rows_of
from edgepest.workflows.trials import OUTCOMES, Lab, Outcome, Trial

log = logging.getLogger(__name__)

_STATE = "state.safetensors"
_PHOTOS_FOR_LIMITS = 150


@dataclass(frozen=True)
class Destination:
    out: Path
    overwrite: bool = False
    restart: bool = False
    purpose: Purpose = "field"

    @property
    def partial(self) -> Path:
        return self.out.resolve().with_name(f"{self.out.resolve().name}.partial")

    def clear(self) -> None:
        """Remove an unfinished run's files, and no others."""
        for pattern in (_STATE, OUTCOMES):
            for path in (*self.partial.glob(pattern), *self.partial.glob(f".{pattern}.*.new")):
                path.unlink()


def _announce(trial: Trial) -> None:
    counts, framing = Counter(trial.sides), trial.framing
    log.info("Photos: %d train, %d validation, %d test", *(counts[side] for side in (TRAIN, VAL, TEST)))
    tiled = f"a much larger frame is graded in {framing.photo_size} tiles"
    meaning = tiled if framing.view == "area" else "a frame is shrunk to fit"
    if isinstance(framing, CountFraming):
        meaning = (
            f"photos are resized by {framing.scale:g}, and the limits are for {framing.photo_size} pixels"
        )
    log.info("View: %s, at %s; %s.", framing.view, framing.input_size, meaning)


def _finishing_s(trial: Trial) -> float:
    """About how long two cores take to write and check the folder."""
    with torch.device("meta"):
        network = trial.architecture.build(2, size=trial.framing.input_size)
    return 15 + 1.2e-6 * sum(parameter.numel() for parameter in network.parameters())


def _as_checked(photos: TrainingSet, trial: Trial) -> Iterator[Pixels]:
    """Some training photos, as the frame check sees them."""
    rows, framing = rows_of(trial.sides, TRAIN), trial.framing
    paths = [photos.items[row].photo.path for row in rows[:: math.ceil(len(rows) / _PHOTOS_FOR_LIMITS)]]
    return read_ahead(lambda path: Prepared.of(framing.decode(read_bytes(path)), framing).checked, paths)


def _manifest(
    plan: Plan, photos: TrainingSet, trial: Trial, state: State, network: Network, purpose: Purpose
) -> Manifest:
    doubt = {"doubt": network.temperature.item() / SHARPNESS} if photos.task == "count" else {}
    return Manifest(
        architecture=trial.architecture.name,
        backbone=trial.architecture.backbone,
        purpose=purpose,
        task=photos.task,
        labels=photos.labels,
        framing=trial.framing,
        frame_limits=frame_check.limits_for(_as_checked(photos, trial)),
        detail_limits=detail.limits_for(_as_checked(photos, trial)),
        counting=photos.counting.model_copy(update=doubt),
        outputs=list(network.outputs),
        split=photos.hashes(trial.sides),
        training=Training(
            epochs=round(state.curve[-1].epoch, 2),
            minutes=round(state.spent_s / 60, 2),
            seed=trial.recipe.seed,
            pretrained=trial.starts_pretrained,
            validation_accuracy=state.kept.val["accuracy"],
            group_by=plan.data.group_by,
            recipe=trial.recipe.model_dump(),
            teacher=trial.teacher.name if trial.teacher else None,
        ),
    )


def _train(plan: Plan, to: Destination, lab: Lab, began: float) -> ModelFolder | None:
    photos, recipe = lab.photos, plan.recipe()
    final, folds = plan.trial(photos, recipe), plan.fold_trials(photos, recipe)
    _announce(final)
    saved_state(to.partial / _STATE, lab.key(final))  # another run's state is refused before the folds
    spare_s = time.monotonic() - began + _finishing_s(final)
    outcomes = lab.run_all(folds, spare_s=0)
    trainer, state = lab.fit(final, to.partial / _STATE, spare_s)
    if not lab.team.leads:
        return None
    validated = Outcome.of(trainer, state, trainer.val, rows_of(final.sides, VAL))
    # The demo's job is to answer whatever a camera shows.
    known = lab.familiarity(final, trainer) if to.purpose == "field" else None
    network = trainer.network.to("cpu", memory_format=torch.contiguous_format).requires_grad_()
    real = trainer.references(final.sides.count(TRAIN))  # a GAN's pictures come after
    del trainer
    lab.progress("Writing the model folder", 0.0)
    manifest = _manifest(plan, photos, final, state, network, to.purpose)
    with folders.creating(to.out, manifest, to.overwrite) as folder:
        package.fill(folder, network, real)
        package.check_fp32(folder)
        with folder.scratch() as scratch:
            files = lab.seen(final).files(scratch)
            if known:
                known.save(files.setdefault(familiarity.ROLE, scratch / "known.npz"))
            folder.update(add=files)
        write_report(folder, lab, validated, outcomes)
    lab.progress("Writing the model folder", 1.0)
    to.clear()
    return folder


def train(
    plan: Plan,
    to: Destination,
    team: Team | None = None,
    progress: Progress = silent,
    began: float | None = None,
) -> ModelFolder | None:
    """Only the team's leader gets the folder. `began` is the `time.monotonic()` from which minutes count."""
    began, team = began or time.monotonic(), team or Team.alone()
    folders.check_free(to.out, to.overwrite)
    if plan.minutes and plan.folds:
        plan = replace(plan, minutes=plan.minutes / (plan.folds + 1))
    lab = Lab(plan.gathered(progress), to.partial, team, progress)
    if to.restart and team.leads:
        to.clear()
    team.agreed("cleared")
    try:
        return _train(plan.settled(lab.photos), to, lab, began)
    finally:
        with suppress(OSError):  # it stays if it holds anything
            if team.leads:
                to.partial.rmdir()
