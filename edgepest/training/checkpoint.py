"""A run's state on disk, so that a killed run goes on where it was."""

from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from edgepest.core.disk import replacing
from edgepest.core.errors import BadInput
from edgepest.core.settings import Record
from edgepest.evaluation.curves import Epoch

Weights = dict[str, Tensor]


class State(Record):
    run: str = ""
    """A hash of the photos and settings."""
    step: int = 0
    share: float = 0.0
    """How much of the schedule is behind."""
    spent_s: float = 0.0
    best_loss: float | None = None
    stale_epochs: int = 0
    plateaus: int = 0
    kept_epoch: float = 0.0
    finished: bool = False
    curve: list[Epoch] = []

    @property
    def kept(self) -> Epoch:
        return next(epoch for epoch in self.curve if epoch.epoch == self.kept_epoch)


def saved_state(path: Path, run: str) -> State:
    """Where this run had got to, which is its start if nothing is saved."""
    if not path.exists():
        return State(run=run)
    try:
        with safe_open(path, "pt") as file:
            state = State.model_validate_json(file.metadata()["state"])
    except (SafetensorError, ValidationError):
        raise BadInput(f"The unfinished run in {path.parent} is damaged. Pass --restart.") from None
    if state.run != run:
        raise BadInput(
            f"{path.parent} holds an unfinished run with other photos or settings. "
            "Repeat its command to finish it, or pass --restart to discard it."
        )
    return state


def save(
    path: Path, state: State, network: torch.nn.Module, kept: Weights, optimiser: torch.optim.Adam
) -> None:
    parts = {"now": network.state_dict(), "kept": kept}
    parts |= {str(index): moments for index, moments in optimiser.state_dict()["state"].items()}
    flat = {
        f"{part}/{name}": t.cpu().contiguous() for part, named in parts.items() for name, t in named.items()
    }
    with replacing(path) as scratch:
        save_file(flat, scratch, {"state": state.model_dump_json()})


def restore(path: Path, network: torch.nn.Module, optimiser: torch.optim.Adam) -> Weights:
    """Load the network and optimiser, and return the weights kept so far."""
    parts: dict[str, Weights] = {}
    for key, tensor in load_file(path).items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    network.load_state_dict(parts.pop("now"))
    kept = parts.pop("kept", {})
    optimiser.load_state_dict({**optimiser.state_dict(), "state": {int(i): m for i, m in parts.items()}})
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    for parameter in parameters:
        # The fused step reads moments in their parameter's memory order, and the file's is plain.
        for name, moment in optimiser.state[parameter].items():
            if moment.shape == parameter.shape:
                optimiser.state[parameter][name] = torch.empty_like(parameter).copy_(moment)
    return kept
