"""A frame's answer from the outputs for its tiles."""

from itertools import compress
from typing import Any, cast

import numpy as np

from edgepest.core.count_framing import CountFraming, Density
from edgepest.core.images import Size
from edgepest.core.labels import healthy_index
from edgepest.core.manifest import Manifest
from edgepest.core.reading import Area
from edgepest.core.reference import Scores
from edgepest.runtime import pooling
from edgepest.runtime.confidence import Likeness
from edgepest.runtime.density import Tally, places, whole

Answer = tuple[list[float], bool, dict[str, Any]]
"""The probabilities, whether unfamiliar tiles would change the label, and the reading's marks."""


def counted(
    manifest: Manifest, maps: Density, likeness: Likeness, working: Size, size: Size, taken: Size
) -> Answer:
    """Odd tiles are counted too, unless they would change the grade."""
    framing, counting = cast(CountFraming, manifest.framing), manifest.counting

    def tallied(kept: Density) -> tuple[Tally, Density]:
        density = framing.stitched(kept, working)
        return Tally.of(density, size, framing, counting), density

    (tally, density), disagree = tallied(maps), False
    if not likeness.familiar.all():
        sound = tallied(maps * likeness.familiar[:, None, None])
        if disagree := counting.grade(whole(sound[0].graded)) != counting.grade(whole(tally.graded)):
            tally, density = sound
    insects = places(density, whole(tally.total), taken)
    marks = {"count": len(insects), "graded_count": whole(tally.graded), "insects": insects}
    return counting.probabilities(tally.graded).tolist(), disagree, marks


def classified(manifest: Manifest, tiles: Scores, likeness: Likeness, size: Size) -> Answer:
    scores, familiar = tiles.astype(np.float64), likeness.trusted(tiles)
    pooled = _pool(manifest, scores[familiar])
    disagree = not familiar.all() and bool(_pool(manifest, scores).argmax() != pooled.argmax())
    marks = {"areas": [*compress(_areas(manifest, size, scores), familiar)]} if len(tiles) > 1 else {}
    return pooled.tolist(), disagree, marks


def _areas(manifest: Manifest, size: Size, scores: pooling.Probabilities) -> list[Area]:
    def share(pixels: int, side: int) -> float:
        return round(int(pixels) / side, 3)

    labels, (width, height) = manifest.labels, size
    return [
        (
            share(x.start, width),
            share(y.start, height),
            share(x.stop, width),
            share(y.stop, height),
            labels[n],
        )
        for (y, x), n in zip(manifest.framing.spans(size), scores.argmax(1), strict=True)
    ]


def _pool(manifest: Manifest, tiles: pooling.Probabilities) -> pooling.Probabilities:
    if len(tiles) == 1:
        return tiles.ravel()
    if manifest.task == "grades":
        return pooling.pool_grades(tiles)
    return pooling.pool_classes(tiles, healthy_index(manifest.labels))
