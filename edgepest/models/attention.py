"""The two papers' attention blocks."""

import torch
from torch import Tensor, nn


class GCSA(nn.Module):
    """Global channel-spatial attention: channel gate, shuffle, spatial gate, all around a residual."""

    groups = 4

    def __init__(self, channels: int) -> None:
        super().__init__()
        # A 1×1 convolution is the paper's per-position MLP without its two permutations.
        self.channel = nn.Sequential(
            nn.Conv2d(channels, channels // 4, 1), nn.ReLU(), nn.Conv2d(channels // 4, channels, 1)
        )
        self.spatial = nn.Sequential(
            nn.Conv2d(channels, channels // 14, 7, padding=3),
            nn.BatchNorm2d(channels // 14),
            nn.ReLU(),
            nn.Conv2d(channels // 14, channels, 7, padding=3),
            nn.BatchNorm2d(channels),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, features: Tensor) -> Tensor:
        gated = features * torch.sigmoid(self.channel(features))
        shuffled: Tensor = gated.unflatten(1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)
        return features + shuffled * torch.sigmoid(self.spatial(shuffled))


class ChannelAttention(nn.Module):
    """Weigh each channel by its global maximum and mean."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(2 * channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        summary = torch.cat([features.amax((2, 3), keepdim=True), features.mean((2, 3), keepdim=True)], 1)
        return features * torch.sigmoid(self.mix(summary))


class SpatialAttention(nn.Module):
    """Weigh each position by its maximum and mean over channels."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        summary = torch.cat([features.amax(1, keepdim=True), features.mean(1, keepdim=True)], 1)
        return features * torch.sigmoid(self.conv(summary))
