"""Random changes to a batch, and mixtures of its pictures. Pixels are float NCHW RGB of 0 to 255."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from edgepest.training.recipe import Change

BY_VIEW: dict[str, list[Change]] = {
    "area": ["turn", "roll", "light"],
    "whole": ["reframe", "light"],
    "insects": ["light"],
}
"""An area is never cropped or zoomed, which would change its grade."""


def _uniform(pixels: Tensor, spread: float, channels: int = 1) -> Tensor:
    return (spread * (2 * torch.rand(len(pixels), channels, 1, 1) - 1)).to(pixels.device)


def _each(change: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    return torch.stack([change(image) for image in pixels.permute(0, 2, 3, 1)]).permute(0, 3, 1, 2)


def _flipped(image: Tensor) -> Tensor:
    return image.flip([axis for axis in (0, 1) if torch.rand(()) < 0.5])


def _turned(image: Tensor) -> Tensor:
    """A leaf has no up: any flip, and any quarter turn that keeps the shape."""
    image = _flipped(image)
    return image.transpose(0, 1) if image.shape[0] == image.shape[1] and torch.rand(()) < 0.5 else image


def _rolled(image: Tensor) -> Tensor:
    """Shift with wrap-around: every insect stays in the picture, and the background is harder to learn."""
    shifts = [int(torch.randint(side, ())) for side in image.shape[:2]]
    return image.roll(shifts, (0, 1)) if torch.rand(()) < 0.7 else image


def _warped(
    pixels: Tensor,
    degrees: float = 0,
    zoom: tuple[float, float] = (1, 0),
    shift: float = 0,
    mirror: float = 0,
) -> Tensor:
    """`zoom` is the share of a side that stays in view, as its middle and its spread."""
    angle = _uniform(pixels, math.radians(degrees)).flatten()
    scale = zoom[0] + _uniform(pixels, zoom[1]).flatten()
    sign = torch.where(torch.rand(len(pixels)) < mirror, -1.0, 1.0).to(pixels.device)
    across, down = _uniform(pixels, shift, 2).flatten(1).T
    cos, sin, tall = scale * angle.cos(), scale * angle.sin(), pixels.shape[2] / pixels.shape[3]
    matrix = torch.stack([cos * sign, -sin * tall, across, sin * sign / tall, cos, down], 1).view(-1, 2, 3)
    grid = functional.affine_grid(matrix, list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)


def _luma(pixels: Tensor) -> Tensor:
    return (pixels * pixels.new_tensor([0.299, 0.587, 0.114]).view(1, 3, 1, 1)).sum(1, keepdim=True)


def _brightened(pixels: Tensor) -> Tensor:
    return pixels * (1 + _uniform(pixels, 0.2))


def _jittered(pixels: Tensor) -> Tensor:
    """Brightness, contrast and saturation."""
    pixels = _brightened(pixels)
    pixels = pixels + _uniform(pixels, 0.2) * (pixels - _luma(pixels).mean((2, 3), keepdim=True))
    return pixels + _uniform(pixels, 0.2) * (pixels - _luma(pixels))


_CHANGES: dict[Change, Callable[[Tensor], Tensor]] = {
    "turn": partial(_each, _turned),
    "roll": partial(_each, _rolled),
    "flip": partial(_each, _flipped),
    "reframe": partial(_warped, degrees=15, zoom=(0.85, 0.2), shift=0.1, mirror=0.5),
    "tilt": partial(_warped, degrees=15),
    "rotate": partial(_warped, degrees=30),
    "zoom": partial(_warped, zoom=(1, 0.2)),
    "light": lambda pixels: pixels * ((1 + _uniform(pixels, 0.25)) * (1 + _uniform(pixels, 0.05, 3))),
    "brightness": _brightened,
    "jitter": _jittered,
    "grey": lambda pixels: torch.where(_uniform(pixels, 1) > 0.8, _luma(pixels), pixels),
}


def augment(pixels: Tensor, changes: Sequence[Change]) -> Tensor:
    for change in changes:
        pixels = _CHANGES[change](pixels)
    return pixels.clamp(0, 255).contiguous(memory_format=torch.channels_last)


def mix(pixels: Tensor, targets: Tensor, mixup: float, cutmix: float) -> tuple[Tensor, Tensor]:
    """Mixup or CutMix with the batch's next picture. Each number is its Beta's alpha, or 0 for never."""
    if not (mixup or cutmix):
        return pixels, targets
    cut = not mixup or (bool(cutmix) and bool(torch.rand(()) < 0.5))
    alpha = cutmix if cut else mixup
    share, others = float(torch.distributions.Beta(alpha, alpha).sample()), pixels.roll(1, 0)
    if cut:
        height, width = pixels.shape[2:]
        tall, wide = (round(side * math.sqrt(share)) for side in (height, width))
        top, left = int(torch.randint(height - tall + 1, ())), int(torch.randint(width - wide + 1, ()))
        patch = (..., slice(top, top + tall), slice(left, left + wide))
        pixels, share = pixels.clone(), tall * wide / (height * width)
        pixels[patch] = others[patch]
    else:
        pixels = pixels.lerp(others, share)
    return pixels, targets.lerp(targets.roll(1, 0), share)
