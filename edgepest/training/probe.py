"""A linear probe: fit the classifier to the backbone's features as they came."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from edgepest.core.progress import Progress, tracked
from edgepest.models.network import Network
from edgepest.training.examples import Examples
from edgepest.training.recipe import Recipe
from edgepest.training.team import Team

_PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_MOST_PHOTOS = 10_000


def _regression(features: Tensor, labels: Tensor, penalty: float, start: Tensor) -> Tensor:
    """Weights with the bias as their last row."""
    weights = start.clone().requires_grad_()
    solver = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        value = cross_entropy(features @ weights[:-1] + weights[-1], labels)
        value = value + penalty / 2 * weights[:-1].square().sum()
        value.backward()
        return value

    solver.step(loss)
    return weights.detach()


def fit_probe(
    network: Network, train: Examples, val: Examples, recipe: Recipe, team: Team, progress: Progress
) -> None:
    """Logistic regression on each photo and its mirror image, with the penalty that suits `val` best."""
    train = train.take(np.random.default_rng(recipe.seed).permutation(len(train))[:_MOST_PHOTOS])
    network.eval()
    with torch.no_grad(), team.autocast(recipe.precision):
        batches = train.batches(recipe.batch, team.device)
        pairs = [
            torch.stack([network.embed(pixels), network.embed(pixels.flip(3))], 1)
            for pixels in tracked(batches, -(-len(train) // recipe.batch), "Probing", progress)
        ]
        held = torch.cat([network.embed(pixels) for pixels in val.batches(recipe.batch, team.device)])
    features, labels = torch.cat(pairs).flatten(0, 1).float().cpu(), torch.from_numpy(train.labels.repeat(2))
    mean = features.mean(0)
    scale = (features - mean).square().mean().sqrt().clamp_min(1e-6)
    features, held = (features - mean) / scale, (held.float().cpu() - mean) / scale
    fits = [torch.zeros(features.shape[1] + 1, network.classifier.out_features)]
    for penalty in _PENALTIES:
        fits.append(_regression(features, labels, penalty, fits[-1]))
    best = min(
        fits[1:], key=lambda w: float(cross_entropy(held @ w[:-1] + w[-1], torch.from_numpy(val.labels)))
    )
    weights = best[:-1] / scale
    network.classifier.load_state_dict({"weight": weights.T, "bias": best[-1] - mean @ weights})
