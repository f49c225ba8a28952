"""What an architecture costs, as papers tabulate it."""

import statistics
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from edgepest.bench.timing import samples_ms
from edgepest.core.images import Size
from edgepest.models.catalogue import Architecture


@dataclass(frozen=True)
class Cost:
    parameters: int
    macs: int
    size_mb: float
    latency_ms: float
    """The median in PyTorch on the CPU, in FP32 at batch 1."""


def cost_of(architecture: Architecture, classes: int, size: Size) -> Cost:
    network = architecture.build(classes, size=size).eval()
    image = torch.randint(256, (1, size.height, size.width, 3), dtype=torch.uint8)
    with torch.inference_mode():
        times = samples_ms(lambda: network(image), 13, 1.0)[3:]
    with FlopCounterMode(display=False) as counter:  # which overlooks the CPU's fused attention
        network.to("meta")(image.to("meta"))
    return Cost(
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        macs=counter.get_total_flops() // 2,
        size_mb=round(sum(tensor.nbytes for tensor in network.state_dict().values()) / 1e6, 1),
        latency_ms=round(statistics.median(times), 2),
    )
