"""How often a model gives a confident grade to a picture with no leaf in it, as docs/results.md reports.

    python benchmarks/unrelated.py DATA MODEL...

DATA holds formats and aphid-unlabelled. `eval` tells how many real photos the same model refuses.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import edgepest
from edgepest.core import images
from edgepest.core.images import Pixels, Size

SCENES = ("exif/Landscape_1.jpg", "heif/arrow.heic", "mixed/frozenpond.mpo")
FACES = ("mixed/hopper.bmp", "mixed/hopper_gray.jpg", "mixed/pil_sample_rgb.jpg")
SIZES = (Size(320, 320), Size(640, 640), Size(1280, 720))
CROP = 96


def scenes(formats: Path, rng: np.random.Generator) -> Iterator[Pixels]:
    """Each picture whole, and parts of it as a camera might frame them."""
    for name in (*SCENES, *FACES):
        yield (picture := images.decode((formats / name).read_bytes()))
        for size in SIZES * (10 if name in SCENES else 2):
            zoom = rng.uniform(0.3, 1) * min(np.divide(images.size_of(picture), size))
            width, height = (int(side * zoom) for side in size)
            top, left = rng.integers(np.subtract(picture.shape[:2], (height, width)) + 1)
            yield images.resize(picture[top : top + height, left : left + width], size)


def noise(rng: np.random.Generator) -> Iterator[Pixels]:
    """White noise, and clouds of every grain, of which half are a leaf's green."""
    for number, size in enumerate(SIZES * 30):
        if number % 5 == 0:
            yield rng.integers(256, size=(size.height, size.width, 3), dtype=np.uint8)
            continue
        colour = np.array([80, 120, 85]) if number % 2 else rng.uniform(50, 200, 3)
        slope, channels = rng.uniform(-0.3, 0.6), rng.choice([1, 3])
        layers = (
            grain**slope
            * cv2.resize(rng.normal(size=(size.height // grain, size.width // grain, channels)), size)
            for grain in (1, 2, 4, 8, 16, 32, 64)
        )
        cloud = np.atleast_3d(sum(layers))
        yield np.clip(colour + rng.uniform(8, 40) * cloud / cloud.std(), 0, 255).astype(np.uint8)


def leaf_free(photos: Path) -> Iterator[Pixels]:
    """From each photo of a green leaf, the least green square on its border, if it has almost none."""
    for path in sorted(photos.rglob("*.jpg")):
        blue, green, red = (picture := images.decode(path.read_bytes())).transpose(2, 0, 1).astype(int)
        leaf = (green > red + 2) & (green > blue - 12)
        last = min(leaf.shape) - CROP
        corners = [c for at in range(0, last + 1, 32) for c in ((at, 0), (at, last), (0, at), (last, at))]
        squares = [np.s_[top : top + CROP, left : left + CROP] for top, left in corners]
        square = min(squares, key=lambda square: leaf[square].mean())
        if leaf[CROP:last, CROP:last].mean() > 0.85 and leaf[square].mean() < 0.05:
            yield picture[square]


def kinds(data: Path, seed: int = 1) -> dict[str, list[Pixels]]:
    rng, crops = np.random.default_rng(seed), list(leaf_free(data / "aphid-unlabelled"))
    return {
        "scenes and faces": list(scenes(data / "formats", rng)),
        "noise": list(noise(rng)),
        "leaf-free crops": crops,
        "the same, mirrored out to 320": [
            np.pad(c, [(0, 320 - CROP)] * 2 + [(0, 0)], "symmetric") for c in crops
        ],
    }


def main() -> None:
    pictures = kinds(Path(sys.argv[1]))
    for model in map(edgepest.load, sys.argv[2:]):
        for kind, some in pictures.items():
            statuses = Counter(model.grade(picture).status for picture in some)
            ran = {"model": model.manifest.model_id, "backend": model.backend, "precision": model.precision}
            caught = {"pictures": len(some), "no_confident_grade": 1 - statuses["ok"] / len(some)}
            print(json.dumps({**ran, "kind": kind, **caught, "statuses": statuses}))


if __name__ == "__main__":
    main()
