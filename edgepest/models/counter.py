"""The counter: a density map from the first layers of a ResNet, at the insects' own scale."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from edgepest.core.counting import Counting
from edgepest.core.manifest import DENSITY, EMBEDDING, SCORES
from edgepest.models.backbones import Pretrained, create_backbone, normaliser
from edgepest.models.network import Network, Tap

SHARPNESS = 4.0
"""Puts a counter's doubt within the range of temperatures that training tries."""
_FLOOR = 0.01
"""Taken off every cell, or faint doubts would add up over a wide frame."""


def _block(inputs: int, outputs: int, side: int = 3, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, dilation * (side // 2), dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def density_of(logits: Tensor) -> Tensor:
    return (logits.sigmoid() - _FLOOR).relu()


class InsectCounter(Network):
    """Its classifier is not learned: it turns the count into grades, by which graphs are checked."""

    outputs = (SCORES, EMBEDDING, DENSITY)

    def __init__(self, backbone: str, classes: int, pretrained: Pretrained | None) -> None:
        super().__init__()
        resnet = create_backbone(backbone, pretrained)
        self.normalise = normaliser(resnet)
        self.fine = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, resnet.layer1[0])
        self.coarse = resnet.layer2[0]
        # A speck looks like an insect until its surroundings are seen.
        self.context = nn.Sequential(
            _block(128, 64, stride=2), _block(64, 64, dilation=2), _block(64, 128, 1)
        )
        self.from_fine, self.from_coarse = _block(64, 32, 1), _block(128, 32, 1)
        self.head, self.cells = _block(32, 32), nn.Conv2d(32, 1, 1)
        self.classifier = nn.Linear(1, classes).requires_grad_(False)
        nn.init.constant_(self.cells.bias, -6.5)  # type: ignore[arg-type]

    def grade_by(self, counting: Counting) -> None:
        slopes, offsets = (SHARPNESS * torch.from_numpy(values).float() for values in counting.lines())
        self.classifier.load_state_dict({"weight": slopes[:, None], "bias": offsets})

    def pretrained_parts(self) -> list[nn.Module]:
        return [self.fine, self.coarse]

    def textures(self) -> list[Tap]:
        return [Tap(self.fine), Tap(self.coarse)]

    def learned(self, pixels: Tensor) -> Tensor:
        """Each cell's logit of holding an insect."""
        fine = self.fine(self.normalise(pixels))
        coarse = self.coarse(fine)
        coarse = coarse + interpolate(self.context(coarse), scale_factor=2.0)
        joined = self.from_fine(fine) + interpolate(self.from_coarse(coarse), scale_factor=2.0)
        logits: Tensor = self.cells(self.head(joined))
        return logits.squeeze(1)

    def features_and_maps(self, pixels: Tensor) -> tuple[Tensor, ...]:
        density = density_of(self.learned(pixels))
        return density.sum((1, 2))[:, None].sqrt(), density

    def embed(self, pixels: Tensor) -> Tensor:
        return self.features_and_maps(pixels)[0]
