"""Procedural images of spots on a mottled background, which contain no pixel of any real image."""

import cv2
import numpy as np
from numpy.typing import NDArray

from edgepest.core.images import Pixels, Size, size_of

Colour = NDArray[np.float64]
Style = NDArray[np.float64]
"""`STYLE_LENGTH` numbers from 0 to 1: three RGB colours, five texture and three spot parameters."""
STYLE_LENGTH = 17

_VEIN_SEGMENT_COUNT = 30


def _draw_noise(rng: np.random.Generator, size: Size, cell_size_px: int) -> NDArray[np.float32]:
    grid = rng.standard_normal((size.height // cell_size_px + 2, size.width // cell_size_px + 2), np.float32)
    return np.asarray(cv2.resize(grid, size, interpolation=cv2.INTER_CUBIC), np.float32)[..., None]


def _draw_veins(image: Pixels, colour: Colour, count: int, rng: np.random.Generator) -> None:
    """Draw random walks of a similar heading, each lighter or darker than `colour`."""
    heading = rng.uniform(0, np.pi)
    for _ in range(count):
        angles = heading + rng.normal(0, 0.15, _VEIN_SEGMENT_COUNT).cumsum()
        points = 12 * np.column_stack([np.cos(angles), np.sin(angles)]).cumsum(0)
        points += rng.uniform(0, size_of(image)) - points.mean(0)
        shade = (colour * rng.uniform(0.7, 1.3)).tolist()
        cv2.polylines(image, [points.astype(np.int32)], False, shade, int(rng.integers(1, 4)), cv2.LINE_AA)


def _draw_spots(image: Pixels, colour: Colour, spot_style: Style, rng: np.random.Generator) -> None:
    """Draw ellipses from 4 pixels long to two fifths of the image, the small ones most often."""
    abundance, relative_size, elongation = spot_style
    size = size_of(image)
    radius_px = 2 * (min(size) / 10) ** (relative_size**2)
    max_count = np.clip(size.width * size.height / (5 * radius_px) ** 2, 2, 200)
    for _ in range(round(max_count * abundance**2)):
        half_length = radius_px * rng.uniform(0.7, 1.4)
        axes = (round(half_length), max(1, round(half_length * (1 - 0.6 * elongation))))
        shade = (colour * rng.uniform(0.85, 1.15) + rng.normal(0, 8, 3)).tolist()
        centre = rng.integers(0, size).tolist()
        cv2.ellipse(image, centre, axes, rng.uniform(0, 180), 0, 360, shade, -1, cv2.LINE_AA)


def draw_image(style: Style, size: Size, rng: np.random.Generator) -> Pixels:
    """Draw an RGB image. `style` sets its appearance, and `rng` where its patches, veins and spots lie."""
    background_colour, patch_colour, spot_colour = 255 * style[:9].reshape(3, 3)
    patch_coverage, vein_abundance, contrast, grain, blur = style[9:14].tolist()

    patch_mask = np.clip(4 * (_draw_noise(rng, size, 96) + 3 * patch_coverage - 2), 0, 1)
    image = (background_colour + patch_mask * (patch_colour - background_colour)).astype(np.uint8)
    _draw_veins(image, background_colour, round(30 * vein_abundance**2), rng)
    _draw_spots(image, spot_colour, style[14:], rng)

    shading = 1 + contrast * (0.25 * _draw_noise(rng, size, 48) + 0.1 * _draw_noise(rng, size, 12))
    shading += (0.02 + 0.08 * grain**2) * _draw_noise(rng, size, 3)
    blurred = cv2.GaussianBlur(image * shading, (0, 0), 0.3 + 1.2 * blur)
    return np.asarray(np.clip(blurred, 0, 255), np.uint8)
