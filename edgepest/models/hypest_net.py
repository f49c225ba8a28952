"""HyPest-Net: a small CNN, channel and spatial attention, then a transformer. See docs/models.md."""

from typing import cast

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from edgepest.models.attention import ChannelAttention, SpatialAttention
from edgepest.models.network import Network, Normalise, Tap

WIDTH = 192
GRID = 14


def _stage(inputs: int, outputs: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


class HyPestNet(Network):
    """The paper's ablations leave out the transformer, or the attention too."""

    def __init__(self, classes: int, attention: bool = True, transformer: bool = True) -> None:
        super().__init__()
        self.normalise = Normalise(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        self.cnn = nn.Sequential(_stage(3, 32), _stage(32, 64), _stage(64, 128))
        self.attention = nn.Sequential(*([ChannelAttention(128), SpatialAttention()] if attention else []))
        self.transformer = None
        if transformer:
            self.patches = nn.Conv2d(128, WIDTH, 2, stride=2)
            self.positions = nn.Parameter(0.02 * torch.randn(1, GRID * GRID, WIDTH))
            blocks = (Block(WIDTH, num_heads=3, qkv_bias=True) for _ in range(3))
            self.transformer = nn.Sequential(*blocks, nn.LayerNorm(WIDTH))
        self.head = nn.Sequential(nn.Linear(WIDTH if transformer else 128, 128), nn.ReLU(), nn.Dropout(0.5))
        self.classifier = nn.Linear(128, classes)

    def embed(self, pixels: Tensor) -> Tensor:
        features = self.attention(self.cnn(self.normalise(pixels)))
        if self.transformer is None:
            return cast(Tensor, self.head(features.mean((2, 3))))
        tokens = self.patches(features).flatten(2).transpose(1, 2) + self.positions
        return cast(Tensor, self.head(self.transformer(tokens).mean(1)))

    def textures(self) -> list[Tap]:
        return [Tap(self.cnn[1]), Tap(self.cnn[2])]

    def branches(self) -> dict[str, Tap]:
        taps = {"CNN": Tap(self.attention)}
        if self.transformer:
            taps["transformer"] = Tap(self.transformer, lambda out: out.mT.unflatten(2, (GRID, GRID)))
        return taps
