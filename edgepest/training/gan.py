"""A class-conditional GAN, for the extra training pictures of Aphid-ResNetSwin's recipe.

Its paper gives only the loss. The networks are a small DCGAN with conditional batch norm and a projection
discriminator. Both real and made pictures are shifted and relit on their way to the discriminator, without
which it learns a few hundred photos by heart.
"""

import copy
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from edgepest.core import images
from edgepest.core.images import Pixels, Size
from edgepest.core.progress import Progress, tracked
from edgepest.training.examples import Examples
from edgepest.training.recipe import Recipe
from edgepest.training.team import Team

SIZE = Size(128, 128)
_WIDTHS = (128, 128, 64, 32, 16)  # at 4, 8, 16, 32 and 64 pixels
_NOISE, _BATCH, _SHEET_COLUMNS, _SHEET_ROWS = 64, 16, 4, 12


class Generator(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.labels = nn.Embedding(classes, _NOISE)
        self.start = nn.Linear(2 * _NOISE, _WIDTHS[0] * 16)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width, affine=False) for width in _WIDTHS)
        self.styles = nn.ModuleList(nn.Embedding(classes, 2 * width) for width in _WIDTHS)
        self.grow = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise((*_WIDTHS, 3)))
        for parameter in self.styles.parameters():
            nn.init.zeros_(parameter)

    def forward(self, labels: Tensor) -> Tensor:
        """A picture of each label, from -1 to 1."""
        noise = torch.cat([torch.randn(len(labels), _NOISE).to(labels.device), self.labels(labels)], 1)
        features = self.start(noise).view(len(labels), -1, 4, 4).contiguous(memory_format=torch.channels_last)
        for norm, style, grow in zip(self.norms, self.styles, self.grow, strict=True):
            gain, shift = style(labels)[..., None, None].chunk(2, 1)
            styled = (norm(features) * (1 + gain).to(features) + shift.to(features)).relu()
            # A transposed convolution would leave a checkerboard.
            features = grow(functional.interpolate(styled, scale_factor=2))
        return cast(Tensor, features.float().tanh())


class Discriminator(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        steps = pairwise((3, *reversed(_WIDTHS)))
        self.shrink = nn.ModuleList(spectral_norm(nn.Conv2d(a, b, 4, 2, 1)) for a, b in steps)
        self.verdict = spectral_norm(nn.Linear(_WIDTHS[0], 1))
        self.labels = spectral_norm(nn.Embedding(classes, _WIDTHS[0]))

    def forward(self, pictures: Tensor, labels: Tensor) -> Tensor:
        """The log odds that each picture is a real one of its label."""
        light = (torch.rand(len(pictures), 1, 1, 1) - 0.5).to(pictures.device)
        shifts = torch.randint(-16, 17, (2,)).tolist()
        features = (pictures + 0.4 * light).roll(shifts, (2, 3))
        for shrink in self.shrink:
            features = functional.leaky_relu(shrink(features), 0.2)
        pooled = features.sum((2, 3))
        return cast(Tensor, (self.verdict(pooled)[:, 0] + (pooled * self.labels(labels)).sum(1)).float())


def _trained(train: Examples, classes: int, recipe: Recipe, team: Team, progress: Progress) -> Generator:
    torch.manual_seed(recipe.seed)
    maker, judge = Generator(classes).to(team.device), Discriminator(classes).to(team.device)
    steady = copy.deepcopy(maker).requires_grad_(False)  # a running mean of the weights draws better
    making = torch.optim.Adam(maker.parameters(), 1e-3, (0.0, 0.99), fused=True)
    judging = torch.optim.Adam(judge.parameters(), 1e-3, (0.0, 0.99), fused=True)
    precision = "bf16" if team.precision(recipe.precision) == torch.bfloat16 else "fp32"
    for step in tracked(range(recipe.gan_steps), recipe.gan_steps, "Training the GAN", progress):
        batch = train.take(torch.randint(len(train), (_BATCH,)).tolist())
        batch = Examples([images.resize(one, SIZE) for one in batch.inputs], batch.labels)
        labels = torch.from_numpy(batch.labels).to(team.device)
        real = (batch.pixels(team.device) / 127.5 - 1).flip([a for a in (2, 3) if torch.rand(()) < 0.5])
        with team.autocast(precision):
            made = maker(labels)
            odds = judge(torch.cat([real, made.detach()]), labels.repeat(2))
        judging.zero_grad()
        (functional.softplus(-odds[:_BATCH]) + functional.softplus(odds[_BATCH:])).mean().backward()
        judging.step()
        with team.autocast(precision):
            odds = judge(made, labels)
        making.zero_grad()
        functional.softplus(-odds).mean().backward(inputs=list(maker.parameters()))
        making.step()
        for mean, now in zip(steady.parameters(), maker.parameters(), strict=True):
            mean.lerp_(now.detach(), max(0.02, 1 / (step + 1)))
    return steady


@torch.no_grad()
def _drawn(maker: Generator, labels: Tensor, mixture: Tensor) -> list[Pixels]:
    """Each batch is filled out with `mixture`, so that its norms see what they saw in training."""
    pictures: list[Pixels] = []
    for batch in labels.split(_BATCH):
        made = maker(torch.cat([batch, mixture]))[: len(batch)]
        pictures += list(((made + 1) * 127.5).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy())
    return pictures


def _sheet(train: Examples, maker: Generator, mixture: Tensor) -> Pixels:
    """A row for each label: real photos on the left, and made ones on the right."""
    rows = []
    for label in np.unique(train.labels)[:_SHEET_ROWS]:
        real = train.take(np.resize(np.flatnonzero(train.labels == label), _SHEET_COLUMNS)).inputs
        made = _drawn(maker, torch.full((_SHEET_COLUMNS,), int(label), device=mixture.device), mixture)
        gutter = np.full((SIZE.height, 12, 3), 255, np.uint8)
        row = np.hstack([*(images.resize(one, SIZE) for one in real), gutter, *made])
        rows.append(np.pad(row, ((0, 4), (0, 0), (0, 0)), constant_values=255))
    return images.swap_channels(np.vstack(rows))


def invent(
    train: Examples, classes: int, recipe: Recipe, team: Team, progress: Progress
) -> tuple[Examples, Pixels]:
    """The recipe's share of new examples, with labels in proportion to `train`'s; and a sample sheet."""
    maker = _trained(train, classes, recipe, team, progress)

    def spread(count: int) -> Tensor:
        rows = ((np.arange(count) + 0.5) * len(train) / count).astype(int)
        return torch.from_numpy(np.sort(train.labels)[rows]).to(team.device)

    labels, mixture = spread(max(1, round(recipe.gan_share * len(train)))), spread(3 * _BATCH)
    size = images.size_of(train.inputs[0])
    made = [images.resize(picture, size) for picture in _drawn(maker, labels, mixture)]
    return Examples(made, labels.cpu().numpy()), _sheet(train, maker, mixture)
