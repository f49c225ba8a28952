"""The processes that train together under torchrun or `accelerate launch`, or the one that trains alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed, nn

from edgepest.core import machine
from edgepest.core.errors import BadInput

T = TypeVar("T")


def _device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    torch.backends.cudnn.deterministic = True
    return device


def launched_in_team() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def alone(cls) -> "Team":
        return cls(_device())

    @property
    def leads(self) -> bool:
        """The leader alone decides and writes."""
        return self.rank == 0

    def agreed(self, value: T) -> T:
        """The leader's value."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def require_same(self, value: object, what: str) -> None:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        if any(other != value for other in values):
            raise BadInput(
                f"The processes differ in {what}. Give each the same command and photos, "
                "and put --out on a disk that they share."
            )

    def averaging(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the team."""
        return nn.parallel.DistributedDataParallel(module) if self.size > 1 else module

    def precision(self, asked: str) -> torch.dtype:
        """`auto` takes BF16 only where the hardware has it: emulated, it is slower than FP32."""
        if asked != "auto":
            return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[asked]
        if self.device.type == "cuda":
            return (
                torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
            )
        return torch.bfloat16 if "avx512_bf16" in machine.cpu_features() else torch.float32

    def autocast(self, asked: str) -> torch.autocast:
        kind = self.precision(asked)
        mixed = kind != torch.float32
        return torch.autocast(self.device.type, kind if mixed else None, enabled=mixed)


@contextmanager
def joined() -> Iterator[Team]:
    """Join the processes that the launcher names in the environment."""
    device = _device()
    if not launched_in_team():
        yield Team(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
