"""What every architecture has in common."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from edgepest.core.familiarity import Floats
from edgepest.core.images import Pixels
from edgepest.core.manifest import EMBEDDING, SCORES
from edgepest.core.reference import Scores


class Normalise(nn.Module):
    """RGB values of 0 to 255, as the mean and deviation that a backbone expects."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("scale", 1 / (255 * torch.tensor(std).view(1, 3, 1, 1)))
        self.register_buffer("shift", -(torch.tensor(mean) / torch.tensor(std)).view(1, 3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels * self.scale + self.shift


class Tap(NamedTuple):
    """A layer whose output is a grid of features."""

    layer: nn.Module
    as_map: Callable[[Tensor], Tensor] = lambda features: features
    """Rearranges that output as NCHW."""
    attended: bool = False
    """Whether attention picks among the positions, so that each has a gradient of its own to go by."""


class Network(nn.Module):
    """An architecture supplies `embed`, `branches`, `head` and `classifier`."""

    outputs: tuple[str, ...] = (SCORES, EMBEDDING)
    head: nn.Module
    """What lies between the pooled features and the classifier."""
    classifier: nn.Linear
    temperature: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("temperature", torch.ones(()))

    def embed(self, pixels: Tensor) -> Tensor:
        """Map NCHW float RGB of 0 to 255 to the classifier's features."""
        raise NotImplementedError

    def pretrained_parts(self) -> list[nn.Module]:
        """The parts that can start from published weights."""
        return []

    def branches(self) -> dict[str, Tap]:
        """Where Grad-CAM looks, by the name that its picture gets."""
        raise NotImplementedError

    def set_dropout(self, share: float) -> None:
        for layer in self.head.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = share

    def logits(self, pixels: Tensor) -> Tensor:
        return cast(Tensor, self.classifier(self.embed(pixels)))

    def learned(self, pixels: Tensor) -> Tensor:
        """What the loss is taken on."""
        return self.logits(pixels)

    def textures(self) -> list[Tap]:
        """The maps at strides 4 and 8, where there are any."""
        return []

    def features_and_maps(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.embed(pixels),)

    def described(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The classifier's features, the embedding, and any maps.

        The embedding is the mean of each texture, and then those features.
        """
        means: list[Tensor] = []

        def note(tap: Tap, _: nn.Module, __: object, output: Tensor) -> None:
            means.append(tap.as_map(output).mean((2, 3)))

        with ExitStack() as hooks:
            for tap in self.textures():
                hooks.enter_context(tap.layer.register_forward_hook(partial(note, tap)))
            features, *maps = self.features_and_maps(pixels)
        return features, torch.cat([*means, features], 1), *maps

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """The exported graph: uint8 NHWC to `outputs`."""
        features, *rest = self.described(as_pixels(images).contiguous())  # other strides export as arithmetic
        return (self.classifier(features) / self.temperature).softmax(-1), *rest

    @torch.inference_mode()
    def answers(self, inputs: Pixels) -> tuple[Scores, Floats]:
        """The checkpoint's own scores and embeddings, in FP32."""
        batches = torch.from_numpy(np.array(inputs)).split(8)
        pairs = [self.described(as_pixels(batch))[:2] for batch in batches]
        features, embeddings = map(torch.cat, zip(*pairs, strict=True))
        return (self.classifier(features) / self.temperature).softmax(-1).numpy(), embeddings.numpy()

    def score(self, inputs: Pixels) -> Scores:
        return self.answers(inputs)[0]


def as_pixels(images: Tensor) -> Tensor:
    # The cast comes first because TensorRT cannot transpose uint8.
    return images.float().permute(0, 3, 1, 2)
