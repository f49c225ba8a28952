"""Training the counter: on crops round the insects, validated on whole photos."""

import logging
import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, one_hot

from edgepest.core import images
from edgepest.core.count_framing import CELL, SPREAD_PX, CountFraming, Density
from edgepest.core.images import Pixels
from edgepest.models.counter import density_of
from edgepest.models.network import Network, as_pixels
from edgepest.runtime.density import places, whole
from edgepest.training import augment
from edgepest.training.checkpoint import State
from edgepest.training.examples import Examples, Points
from edgepest.training.loop import Trainer, numbers
from edgepest.training.recipe import Recipe
from edgepest.training.team import Team

log = logging.getLogger(__name__)

_CROP, _ZOOM = 160, 0.1
_ON_AN_INSECT = 0.3
"""The share of crops that are aimed at one. The rest teach what is not an insect."""
_PLACE_WEIGHT, _WINDOW_WEIGHT, _CROP_WEIGHT = 100, 20, 0.5
_WINDOW = 8
UNLABELLED_A_PHOTO = 4
_SELF_TAUGHT_FROM, _SELF_TAUGHT_SHARE = 0.4, 0.5
"""How far into the run the network marks the unlabelled photos, and their share of the crops from then."""


def density_target(points: Points, cells: int) -> Density:
    """A bump that sums to one for each insect."""
    centres = CELL * (np.arange(cells) + 0.5)
    across, down = (
        np.exp(-0.5 * ((centres - points[:, [axis]]) / SPREAD_PX) ** 2)
        * CELL
        / (SPREAD_PX * math.sqrt(math.tau))
        for axis in (0, 1)
    )
    return np.asarray(down.T @ across, np.float32)


def random_crop(picture: Pixels, points: Points, rng: np.random.Generator) -> tuple[Pixels, Density]:
    """Zoomed, flipped and given quarter turns. Beyond a small photo it is black."""
    size, zoom = np.array(images.size_of(picture)), math.exp(rng.uniform(-_ZOOM, _ZOOM))
    aimed = len(points) and rng.random() < _ON_AN_INSECT
    centre = rng.choice(points) + rng.uniform(-0.5, 0.5, 2) * _CROP if aimed else rng.uniform(0, size)
    margin = np.minimum(_CROP / 2 / zoom, size / 2)
    matrix = zoom * np.eye(2)[rng.permutation(2)] * rng.choice([-1, 1], 2)
    shift = _CROP / 2 - matrix @ np.clip(centre, margin, size - margin)
    to_indices = matrix @ [0.5, 0.5] - 0.5  # OpenCV puts a pixel's centre at its index
    crop = cv2.warpAffine(picture, np.c_[matrix, shift + to_indices], (_CROP, _CROP), flags=cv2.INTER_CUBIC)
    return np.asarray(crop, np.uint8), density_target(points @ matrix.T + shift, _CROP // CELL)


def _count_error(found: Tensor, target: Tensor, side: int, padding: int = 0) -> Tensor:
    """Over windows of that many cells. Square roots make one insect matter most where there are few."""
    sums = avg_pool2d(torch.stack([found, target], 1), side, side - padding, padding, divisor_override=1)
    return (sums + 0.25).sqrt().diff(dim=1).abs().mean()


def _areas(pictures: Sequence[Pixels]) -> NDArray[np.int64]:
    return np.array([max(picture[..., 0].size, _CROP**2) for picture in pictures])


def _shares(pictures: Sequence[Pixels]) -> NDArray[np.float64]:
    areas = _areas(pictures)
    return np.asarray(areas / areas.sum())


def _tallied(points: Points, shape: tuple[int, ...]) -> Density:
    """The insects in each cell."""
    cells = np.zeros(shape, np.float32)
    np.add.at(cells, tuple(np.clip(points[:, ::-1] // CELL, 0, np.subtract(shape, 1)).astype(int).T), 1)
    return cells


def _whole_and_quarters(cells: Density) -> list[float]:
    quarters = (part for half in np.array_split(cells, 2) for part in np.array_split(half, 2, axis=1))
    return [float(part.sum()) for part in (cells, *quarters)]


class CounterTrainer(Trainer):
    def __init__(
        self,
        network: Network,
        train: Examples,
        val: Examples,
        framing: CountFraming,
        recipe: Recipe,
        team: Team,
        unlabelled: Sequence[Pixels] = (),
    ) -> None:
        super().__init__(network, train, val, framing, recipe, team)
        self._framing = framing
        self.steps_per_epoch = math.ceil(_areas(train.inputs).sum() / _CROP**2 / recipe.batch)
        self.unlabelled = unlabelled
        self._marked = list(zip(train.inputs, train.points, strict=True))
        self._shares = _shares(train.inputs)

    def _own_marks(self, picture: Pixels) -> Points:
        """Two opinions, one of them upside down, are better than those that it learns to give."""
        size = images.size_of(picture)
        density = (self.density(picture) + self.density(picture[::-1, ::-1])[::-1, ::-1]) / 2
        return np.array(places(density, whole(float(density.sum())), size), float).reshape(-1, 2)

    def _step(self, learner: nn.Module, state: State) -> None:
        if self.unlabelled and state.share >= _SELF_TAUGHT_FROM:
            log.info("Marking the insects in %d unlabelled photos.", len(self.unlabelled))
            self._marked += [(picture, self._own_marks(picture)) for picture in self.unlabelled]
            own = _SELF_TAUGHT_SHARE * _shares(self.unlabelled)
            self._shares, self.unlabelled = np.r_[(1 - _SELF_TAUGHT_SHARE) * self._shares, own], ()
        super()._step(learner, state)

    def _loss(self, learner: nn.Module, step: int) -> Tensor:
        recipe, team = self.recipe, self.team
        rng = np.random.default_rng([recipe.seed, step, team.rank])
        rows = rng.choice(len(self._marked), recipe.batch // team.size, p=self._shares)
        chosen = (self._marked[row] for row in rows)
        crops, maps = zip(*(random_crop(picture, points, rng) for picture, points in chosen), strict=True)
        pixels = augment.augment(as_pixels(torch.from_numpy(np.stack(crops)).to(team.device)), self.changes)
        target = torch.from_numpy(np.stack(maps)).to(team.device)
        with team.autocast(recipe.precision):
            logits = learner(pixels).float()
        # The first alone gives every doubtful speck its share of an insect. The others ask for a choice.
        return (
            _PLACE_WEIGHT * binary_cross_entropy_with_logits(logits, target.clamp(max=1))
            + _WINDOW_WEIGHT * _count_error(density := density_of(logits), target, _WINDOW, _WINDOW // 2)
            + _CROP_WEIGHT * _count_error(density, target, _CROP // CELL)
        )

    def tiles(self, picture: Pixels) -> list[Pixels]:
        return self._framing.cut(picture)

    @torch.no_grad()
    def density(self, picture: Pixels) -> Density:
        """Tile by tile, as in the field."""
        self.network.eval()
        tiles = torch.from_numpy(np.stack(self.tiles(picture))).to(self.team.device)
        with self.team.autocast(self.recipe.precision):
            logits = torch.cat([self.network.learned(as_pixels(part)) for part in tiles.split(8)])
        return self._framing.stitched(density_of(logits.float()).cpu().numpy(), images.size_of(picture))

    def counts(self, examples: Examples) -> NDArray[np.float64]:
        return np.array([self.density(picture).sum() for picture in examples.inputs], np.float64)

    @torch.no_grad()
    def _grade_logits(self, counts: ArrayLike) -> Tensor:
        roots = torch.from_numpy(np.sqrt(counts)).float().reshape(-1, 1)
        logits: Tensor = self.network.classifier(roots.to(self.team.device))
        return logits.cpu()

    def _logits(self, examples: Examples) -> Tensor:
        return self._grade_logits(self.counts(examples))

    def _validate(self) -> tuple[Tensor, dict[str, float]]:
        """Epochs are compared by their counts, which say more than their grades do.

        Each photo's quarters are judged too: they give more cases, and more that are near the low limits.
        """
        maps = [self.density(picture) for picture in self.val.inputs]
        found = np.array([_whole_and_quarters(one) for one in maps])
        marked = zip(self.val.points, maps, strict=True)
        true = np.array([_whole_and_quarters(_tallied(points, one.shape)) for points, one in marked])
        self._calibrate(numbers(self._grade_logits(found)), self._grade_logits(true).argmax(1))
        targets = one_hot(torch.from_numpy(self.val.labels), self.classes).float()
        errors = torch.from_numpy(np.abs(np.sqrt(found) - np.sqrt(true)).mean(1))
        return errors, self._figures(self._grade_logits(found[:, 0]), targets) | {
            "loss": errors.mean().item()
        }

    def references(self, count: int) -> list[Pixels]:
        """Each photo's tile that is nearest to its insects."""
        chosen = []
        for row in range(0, count, math.ceil(count / 64)):
            picture, points, tile = self.train.inputs[row], self.train.points[row], self._framing.input_size
            corner = np.median(points, 0) - np.array(tile) / 2 if len(points) else np.zeros(2)
            left, top = np.maximum(np.minimum(corner, np.subtract(images.size_of(picture), tile)), 0).astype(
                int
            )
            chosen.append(self._framing.cut(picture[top : top + tile.height, left : left + tile.width])[0])
        return chosen
