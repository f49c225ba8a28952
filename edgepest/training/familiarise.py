"""Learn what a trained network's own photos look like, so that it can tell other pictures from them."""

from collections.abc import Sequence

import numpy as np
import torch

from edgepest.core import images
from edgepest.core.familiarity import Familiarity
from edgepest.core.images import Pixels
from edgepest.core.progress import Progress, tracked
from edgepest.models.network import as_pixels
from edgepest.training import augment
from edgepest.training.loop import Trainer

_MOST_VIEWS, _VIEWS_A_TILE, _BATCH = 640, 3, 8


def _as_a_camera_gives_it(tile: Pixels, rng: np.random.Generator) -> Pixels:
    """In another light, either way up, and compressed harder than a photo."""
    pixels = augment.augment(as_pixels(torch.from_numpy(np.array(tile))[None]), ["flip", "light"])
    changed = images.swap_channels(pixels[0].permute(1, 2, 0).byte().numpy())
    return images.swap_channels(images.decode(images.encode_jpeg(changed, int(rng.integers(40, 90)))))


@torch.no_grad()
def learn_familiarity(
    trainer: Trainer,
    pictures: Sequence[Pixels],
    families: Sequence[int],
    by_subject: bool,
    progress: Progress,
) -> Familiarity:
    """`pictures` are the inputs of its examples.

    A pretrained network's last features say what the subject is. Once it has learned grades they say only
    how infested it is, and a wall is as clean as a healthy leaf, so then textures are measured.
    """
    rng, network, team = np.random.default_rng(trainer.recipe.seed), trainer.network.eval(), trainer.team
    torch.manual_seed(trainer.recipe.seed)
    count = min(_MOST_VIEWS, _VIEWS_A_TILE * len(pictures) * len(trainer.tiles(pictures[0])))
    rows = rng.permutation(len(pictures)).take(np.arange(count), mode="wrap")

    def view(row: int) -> Pixels:
        tiles = trainer.tiles(pictures[row])
        tile = tiles[rng.integers(len(tiles))]
        return _as_a_camera_gives_it(tile, rng) if rng.random() < 0.5 else tile

    embeddings, starts = [], range(0, count, _BATCH)
    for start in tracked(starts, len(starts), "Learning what its photos look like", progress):
        batch = torch.from_numpy(np.stack([view(row) for row in rows[start : start + _BATCH]]))
        with team.autocast(trainer.recipe.precision):
            embeddings.append(network.described(as_pixels(batch.to(team.device)))[1].float().cpu())
    textures = (width := embeddings[0].shape[1]) - network.classifier.in_features
    part = range(textures, width) if by_subject or not textures else range(textures)
    return Familiarity.fit(torch.cat(embeddings).numpy(), np.array(families)[rows], part)
