"""Grad-CAM: where in each branch's features the evidence for a label lies."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgepest.core.images import Pixels
from edgepest.models.network import Network, as_pixels


def grad_cam(network: Network, image: Pixels, label: int) -> dict[str, NDArray[np.float32]]:
    """By branch, a coarse map of 0 or more over one RGB input. Maps of one branch share a scale."""
    taps, outputs = network.branches(), dict[str, Tensor]()

    def keep(name: str, layer: object, inputs: object, output: Tensor) -> Tensor:
        outputs[name] = output
        return output.clone()  # a later in-place step must not change what was kept

    with ExitStack() as hooks, torch.enable_grad():
        for name, tap in taps.items():
            hooks.enter_context(tap.layer.register_forward_hook(partial(keep, name)))
        logits = network.logits(as_pixels(torch.from_numpy(image[None].copy())))[0]
        # What all labels share cancels in the softmax, so it is no evidence.
        slopes = torch.autograd.grad(logits[label] - logits.mean(), list(outputs.values()))
    maps = {}
    for (name, features), slope in zip(outputs.items(), slopes, strict=True):
        weights = taps[name].as_map(slope)
        weights = weights if taps[name].attended else weights.mean((2, 3), keepdim=True)
        maps[name] = (weights * taps[name].as_map(features.detach())).sum(1)[0].relu().numpy()
    return maps
