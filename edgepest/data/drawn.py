"""Drawn leaves with aphids on them, for the demo, timing and tests."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edgepest.core import images
from edgepest.core.images import Pixels, Size

TILE = Size(224, 224)
GRADE_COUNTS = {"healthy": (0, 0), "mild": (1, 5), "moderate": (6, 20), "severe": (21, 60)}
_APHID_GAP = 8


def _point(rng: np.random.Generator, size: Size) -> tuple[int, int]:
    return int(rng.integers(size.width)), int(rng.integers(size.height))


def draw_leaf(rng: np.random.Generator, size: Size) -> Pixels:
    """Green under uneven light, with veins and a few brown spots that are not aphids."""
    green = np.array([rng.uniform(30, 80), rng.uniform(100, 160), rng.uniform(40, 95)])
    light = rng.uniform(0.75, 1.2, (size.height // 112 + 2, size.width // 112 + 2, 1))
    leaf = cv2.resize((light * green).astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)
    tiles = max(1, size.width * size.height // (TILE.width * TILE.height))
    heading, reach = rng.uniform(0, np.pi), size.width + size.height
    for _ in range(int(rng.integers(3, 8) * tiles**0.5)):
        angle, (x, y) = heading + rng.normal(0, 0.25), _point(rng, size)
        dx, dy = int(reach * np.cos(angle)), int(reach * np.sin(angle))
        colour = (green * rng.uniform(1.15, 1.4)).tolist()
        cv2.line(leaf, (x - dx, y - dy), (x + dx, y + dy), colour, int(rng.integers(1, 4)), cv2.LINE_AA)
    for _ in range(rng.integers(3 * tiles + 1)):
        brown = (np.array([35, 70, 105]) * rng.uniform(0.7, 1.2)).tolist()
        cv2.circle(leaf, _point(rng, size), int(rng.integers(2, 7)), brown, -1, cv2.LINE_AA)
    return np.asarray(leaf, np.uint8)


def draw_colony(leaf: Pixels, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    """Add aphids in place, and say where. From the same seed, a larger colony has the smaller within it."""
    bounds = np.array(images.size_of(leaf))
    centre, spread = rng.uniform(0.2, 0.8, 2) * bounds, rng.uniform(25, 70)
    placed = np.empty((0, 2))
    while len(placed) < count:
        spot = rng.normal(centre, spread)
        if (spot < 4).any() or (spot > bounds - 4).any() or (np.hypot(*(placed - spot).T) < _APHID_GAP).any():
            continue
        placed = np.vstack([placed, spot])
        colour = (np.array([rng.uniform(110, 170), 228, 222]) * rng.uniform(0.9, 1.1)).tolist()
        axes, angle = (int(rng.integers(4, 6)), int(rng.integers(2, 4))), rng.uniform(0, 180)
        cv2.ellipse(leaf, (int(spot[0]), int(spot[1])), axes, angle, 0, 360, colour, -1, cv2.LINE_AA)
    return placed


def with_noise(picture: Pixels, rng: np.random.Generator) -> Pixels:
    noise = rng.integers(-3, 4, (*picture.shape[:2], 1), np.int16)
    return np.asarray(np.clip(picture + noise, 0, 255), np.uint8)


def draw_grade(rng: np.random.Generator, grade: str) -> Pixels:
    leaf = draw_leaf(rng, TILE)
    draw_colony(leaf, rng, int(rng.integers(*GRADE_COUNTS[grade], endpoint=True)))
    return with_noise(leaf, rng)


def write_drawn_set(folder: Path, per_grade: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for grade in GRADE_COUNTS:
        (folder / grade).mkdir(parents=True)
        for number in range(per_grade):
            (folder / grade / f"{number}.jpg").write_bytes(images.encode_jpeg(draw_grade(rng, grade), 95))
