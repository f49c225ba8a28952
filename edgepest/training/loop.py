"""The training loop: a schedule fitted to epochs or minutes, early stopping, and resuming."""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from edgepest.core.errors import BadInput
from edgepest.core.framing import Framing
from edgepest.core.images import Pixels
from edgepest.core.progress import Progress
from edgepest.core.reference import Scores
from edgepest.evaluation import metrics
from edgepest.evaluation.curves import Epoch
from edgepest.models.network import Network, as_pixels
from edgepest.training import augment, checkpoint, schedule
from edgepest.training.checkpoint import State
from edgepest.training.examples import Examples, Lessons
from edgepest.training.probe import fit_probe
from edgepest.training.recipe import Recipe
from edgepest.training.team import Team

log = logging.getLogger(__name__)

_SAVE_EVERY_S = 120
_TAUGHT_SHARE = 0.6
_FRAGILE_EPOCHS, _SAME_LOGITS = 3, 0.01
_TEMPERATURES = torch.logspace(math.log10(0.7), 1, 48)


class Diverged(BadInput):
    """The loss stopped being a number."""


def numbers(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise Diverged("Training diverged: the scores are not numbers. Lower the rate, and pass --restart.")
    return logits


class _Learner(nn.Module):
    """Gradients are averaged only through `forward`, and a network's own is for export."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network.learned(pixels)


def _optimiser(network: Network, recipe: Recipe) -> torch.optim.Adam:
    pretrained = {parameter for part in network.pretrained_parts() for parameter in part.parameters()}
    decoupled = recipe.optimiser == "adamw"
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in filter(lambda parameter: parameter.requires_grad, network.parameters()):
        rate = recipe.backbone_rate if parameter in pretrained else recipe.rate
        decay = 0.0 if decoupled and parameter.ndim == 1 else recipe.weight_decay
        groups.setdefault((rate, decay), []).append(parameter.requires_grad_(rate > 0))
    if not any(rate for rate, _ in groups):
        raise BadInput("The recipe's rates are 0, so nothing would be learned. Raise `rate`.")
    settings = [{"params": p, "peak": rate, "weight_decay": decay} for (rate, decay), p in groups.items()]
    return torch.optim.Adam(settings, fused=True, decoupled_weight_decay=decoupled)


class Trainer:
    def __init__(
        self,
        network: Network,
        train: Examples,
        val: Examples,
        framing: Framing,
        recipe: Recipe,
        team: Team,
        lessons: Lessons | None = None,
        pretrained: bool = False,
    ) -> None:
        if recipe.batch < 2 * team.size:
            raise BadInput(
                f"A batch of {recipe.batch} is too small for {team.size} processes. Raise `batch`."
            )
        if recipe.dropout is not None:
            network.set_dropout(recipe.dropout)
        self.network = network.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.train, self.val, self.recipe, self.team = train, val, recipe, team
        self.changes = augment.BY_VIEW[framing.view] if recipe.augment is None else recipe.augment
        self.classes = network.classifier.out_features
        self.optimiser = _optimiser(network, recipe)
        self.scaler = torch.GradScaler(
            team.device.type, enabled=team.precision(recipe.precision) == torch.float16
        )
        self.steps_per_epoch = math.ceil(len(train) / recipe.batch)
        self.lessons, self.pretrained = lessons, pretrained
        self.kept: checkpoint.Weights = {}
        self.seen: list[tuple[Tensor, Tensor]] = []
        """This epoch's logits and targets."""
        # Statistics from a small batch are noisy, and worse than those that came with the weights.
        parts = network.pretrained_parts() if recipe.freeze_norms else []
        self.frozen = [m for part in parts for m in part.modules() if isinstance(m, nn.BatchNorm2d)]

    def _batch(self, step: int) -> tuple[list[Pixels], NDArray[np.float32]]:
        """Inputs and targets. A teacher's lessons take places in it, so a student takes no more steps."""
        recipe, train = self.recipe, self.train
        epoch, number = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([recipe.seed, epoch]).permutation(len(train))
        # The last batch wraps round: batch norm needs it full, and one shape reuses compiled kernels.
        rows = order.take(np.arange(recipe.batch) + number * recipe.batch, mode="wrap")
        inputs = [train.inputs[row] for row in rows]
        targets = np.eye(self.classes, dtype=np.float32)[train.labels[rows]]
        if self.lessons:
            rng = np.random.default_rng([recipe.seed, epoch, number])
            taught = rng.integers(len(self.lessons.inputs), size=round(_TAUGHT_SHARE * recipe.batch))
            inputs[: len(taught)] = [self.lessons.inputs[row] for row in taught]
            targets[: len(taught)] = self.lessons.targets[taught]
        return inputs, targets

    def _loss(self, learner: nn.Module, step: int) -> Tensor:
        recipe, team = self.recipe, self.team
        images, targets = (
            torch.from_numpy(np.stack(list(part[team.rank :: team.size]))).to(team.device)
            for part in self._batch(step)
        )
        pixels = augment.augment(as_pixels(images), self.changes)
        pixels, targets = augment.mix(pixels, targets, recipe.mixup, recipe.cutmix)
        with team.autocast(recipe.precision):
            logits = learner(pixels).float()
        self.seen.append((logits.detach().cpu(), targets.cpu()))
        return cross_entropy(logits, targets, label_smoothing=recipe.label_smoothing)

    def _step(self, learner: nn.Module, state: State) -> None:
        # Seeding by step makes a resumed run draw what an unbroken one would have.
        torch.manual_seed(self.recipe.seed * 1_000_003 + state.step * self.team.size + self.team.rank)
        for group in self.optimiser.param_groups:
            group["lr"] = schedule.rate_at(group["peak"], self.recipe, state)
        self.network.train()
        for norm in self.frozen:
            norm.eval()
        if not (loss := self._loss(learner, state.step)).isfinite():
            raise Diverged(f"Training diverged at step {state.step}. Lower the rate, and pass --restart.")
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()

    @torch.no_grad()
    def _logits(self, examples: Examples) -> Tensor:
        self.network.eval()
        with self.team.autocast(self.recipe.precision):
            batches = examples.batches(self.recipe.batch, self.team.device)
            return numbers(torch.cat([self.network.logits(pixels).float().cpu() for pixels in batches]))

    def counts(self, examples: Examples) -> NDArray[np.float64] | None:
        return None

    def tiles(self, picture: Pixels) -> list[Pixels]:
        """The network's inputs for one of the examples."""
        return [picture]

    def references(self, count: int) -> Sequence[Pixels]:
        """Inputs from the first `count` training photos, to check graphs with."""
        return self.train.inputs[:count]

    def scores(self, examples: Examples) -> Scores:
        scores: Scores = (self._logits(examples) / self.network.temperature.item()).softmax(1).numpy()
        return scores

    def _figures(self, logits: Tensor, targets: Tensor) -> dict[str, float]:
        matrix = metrics.confusion(targets.argmax(1), logits.argmax(1), self.classes)
        return {"loss": cross_entropy(logits, targets).item(), **metrics.overall(matrix)}

    def _calibrate(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Fit the temperature, and return each photo's loss at it."""
        losses = torch.stack([cross_entropy(logits / t, labels, reduction="none") for t in _TEMPERATURES])
        best = losses.mean(1).argmin()
        self.network.temperature.fill_(_TEMPERATURES[best].item())
        return losses[best]

    def _validate(self) -> tuple[Tensor, dict[str, float]]:
        """Each photo's loss is taken after calibration if overconfidence is to end no run."""
        logits, labels = self._logits(self.val), torch.from_numpy(self.val.labels)
        calibrated, plain = self._calibrate(logits, labels), cross_entropy(logits, labels, reduction="none")
        figures = self._figures(logits, one_hot(labels, self.classes).float())
        return calibrated if self.recipe.keep == "settled" else plain, figures

    def _weights(self) -> checkpoint.Weights:
        return {name: t.detach().cpu().clone() for name, t in self.network.state_dict().items()}

    def _revive(self, start: checkpoint.Weights, progress: Progress) -> bool:
        """With frozen norms, the first steps can make the last features constant, and they never recover.

        A fitted classifier does not push them that way, so such a run goes on from a probe.
        """
        logits = self._logits(self.val.take(range(min(len(self.val), 256))))
        spreads = (logits - logits.median(0).values).abs().amax(1)
        if not self.team.agreed(len(spreads) > 3 and bool(spreads.quantile(0.75) < _SAME_LOGITS)):
            return False
        log.info("The network has stopped telling photos apart. Going on from its first weights and a probe.")
        self.network.load_state_dict(start)
        self.optimiser.state.clear()
        fit_probe(self.network, self.train, self.val, self.recipe, self.team, progress)
        return True

    def _end_epoch(self, state: State) -> State:
        epoch = state.step / self.steps_per_epoch
        losses, val = self._validate()
        loss, error = losses.mean().item(), losses.std(correction=0).item() / math.sqrt(len(losses))
        train = self._figures(*map(torch.cat, zip(*self.seen, strict=True))) if self.seen else {}
        self.seen.clear()
        log.info("Epoch %.3g: validation loss %.3f, accuracy %.1f%%", epoch, loss, 100 * val["accuracy"])
        state = state.model_copy(update={"curve": [*state.curve, Epoch(epoch=epoch, train=train, val=val)]})
        was_finished = state.finished
        state = self.team.agreed(schedule.after_epoch(state, self.recipe, epoch, loss, error))
        if state.kept_epoch == epoch:
            self.kept = self._weights()
        if state.finished and not was_finished:
            log.info(
                "Stopping early: the validation loss has been worse for %d epochs.", self.recipe.patience
            )
        return state

    def fit(self, state: State, saved: Path | None, budget_s: float, progress: Progress) -> State:
        """Train from `state`, and leave the network with the weights that were kept."""
        steps = self.recipe.epochs * self.steps_per_epoch
        saved_at = time.monotonic()
        began, saving_s = saved_at - state.spent_s, 0.0
        if state.step and saved:
            self.kept = checkpoint.restore(saved, self.network, self.optimiser)
            log.info("Resuming from epoch %.3g.", state.step / self.steps_per_epoch)
        elif self.recipe.probe:
            fit_probe(self.network, self.train, self.val, self.recipe, self.team, progress)
            spent = {"spent_s": time.monotonic() - began, "finished": not steps}
            state = self._end_epoch(state.model_copy(update=spent))
        fragile = self.pretrained and self.frozen and not (state.step or self.recipe.probe)
        start = self._weights() if fragile else None
        learner = self.team.averaging(_Learner(self.network))
        while not state.finished:
            self._step(learner, state)
            step, spent_s = state.step + 1, time.monotonic() - began
            # Whichever runs out first, epochs or time, the rate reaches its end with it.
            share = self.team.agreed(min(1.0, max(step / steps, spent_s / budget_s)))
            state = state.model_copy(
                update={"step": step, "share": share, "spent_s": spent_s, "finished": share == 1}
            )
            epoch_ended = state.finished or step % self.steps_per_epoch == 0
            if epoch_ended:
                if start and (step > _FRAGILE_EPOCHS * self.steps_per_epoch or self._revive(start, progress)):
                    start = None
                state = self._end_epoch(state)
            unsaved_s = time.monotonic() - saved_at
            due = state.finished or unsaved_s > (20 * saving_s if epoch_ended else _SAVE_EVERY_S)
            if saved and due and self.team.leads:
                checkpoint.save(saved, state, self.network, self.kept, self.optimiser)
                saving_s = time.monotonic() - saved_at - unsaved_s
                saved_at = time.monotonic()
            progress("Training", 1.0 if state.finished else share)
        self.network.load_state_dict(self.kept)
        self.optimiser.zero_grad()
        return state
