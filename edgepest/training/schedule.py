"""How the learning rate moves, and which epoch's weights are kept."""

import math
from typing import Any

from edgepest.training.checkpoint import State
from edgepest.training.recipe import Recipe

_PLATEAU_EPOCHS, _PLATEAU_FACTOR = 3, 0.5


def rate_at(peak: float, recipe: Recipe, state: State) -> float:
    warmth = min(1.0, 0.05 + state.share / recipe.warm_up) if recipe.warm_up else 1.0
    cosine = (1 + math.cos(math.pi * state.share)) / 2
    height = cosine if recipe.schedule == "cosine" else _PLATEAU_FACTOR**state.plateaus
    floor = min(peak, recipe.final_rate)
    return warmth * (floor + (peak - floor) * height)


def after_epoch(state: State, recipe: Recipe, epoch: float, loss: float, error: float) -> State:
    """Given the validation loss and its standard error. The weights are kept if `kept_epoch` moves."""
    changes: dict[str, Any] = {"stale_epochs": state.stale_epochs + 1}
    if state.best_loss is None or loss < state.best_loss:
        changes = {"best_loss": loss, "stale_epochs": 0}
    elif state.stale_epochs + 1 >= _PLATEAU_EPOCHS:
        changes = {"plateaus": state.plateaus + 1, "stale_epochs": 0}
    # On a small validation set the lowest loss is partly luck. Later weights have settled further,
    # so they are kept unless they are worse by more than a standard error.
    settling = recipe.keep == "settled"
    if state.best_loss is None or loss <= state.best_loss + settling * error:
        changes["kept_epoch"] = epoch
    # Until half way the rate is still high, and a plateau says little about where the run will end.
    elif epoch - state.kept_epoch >= recipe.patience and (state.share >= 0.5 or not settling):
        changes["finished"] = True
    return state.model_copy(update=changes)
