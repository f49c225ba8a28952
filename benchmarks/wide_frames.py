"""How the rule for wide frames does, beside the two obvious rules.

    python benchmarks/wide_frames.py MODEL DATA/aphid-grades

A frame is a random draw of the model's validation photos, each as one tile.
"""

import sys
from pathlib import Path

import numpy as np

import edgepest
from edgepest.core.images import photo_hash
from edgepest.data.photos import DataSpec
from edgepest.data.read import read_photos
from edgepest.runtime.pooling import pool_grades

FRAMES = 1000
RULES = {
    "mean of odds (ours)": lambda tiles: pool_grades(tiles).argmax(),
    "worst tile": lambda tiles: tiles.argmax(1).max(),
    "mean of probabilities": lambda tiles: tiles.mean(0).argmax(),
}


def report(scores: np.ndarray, truth: np.ndarray, labels: list[str]) -> None:
    rng, clean = np.random.default_rng(0), scores[truth == 0]
    print(f"Share of {FRAMES} frames graded {' / '.join(labels)}")
    for colony, label in enumerate(labels):
        for tiles in (1, 6, 24, 130):
            frames = rng.choice(clean, (FRAMES, tiles))
            frames[:, 0] = rng.choice(scores[truth == colony], FRAMES)
            cells = []
            for name, rule in RULES.items():
                shares = np.bincount([rule(frame) for frame in frames], minlength=len(labels)) / FRAMES
                cells.append(f"{name}: {' / '.join(f'{share:4.0%}' for share in shares)}")
            print(f"one {label:8} tile of {tiles:3}   {'   '.join(cells)}")


def main(model: str, data: str) -> None:
    grader = edgepest.load(model)
    labels, held_out = grader.manifest.labels, set(grader.manifest.split["val"])
    photos = [
        photo
        for photo in read_photos(DataSpec(Path(data)))
        if photo_hash(photo.path.read_bytes()) in held_out
    ]
    scores = np.array([list(grader.grade(photo.path).probabilities.values()) for photo in photos])
    report(scores, np.array([labels.index(photo.label) for photo in photos]), labels)


if __name__ == "__main__":
    main(*sys.argv[1:])
