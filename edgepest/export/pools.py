"""Which photos may calibrate a model, and which may judge its graphs."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence

from edgepest.core.errors import BadInput
from edgepest.core.labels import folded
from edgepest.core.manifest import Manifest
from edgepest.data.photos import TEST, TRAIN, UNUSED, VAL
from edgepest.data.survey import Surveyed
from edgepest.export.recipes import FEWEST_IMAGES

_ENOUGH_HELD_OUT = 64
_LIGHT_BANDS = 8


def _by_role(manifest: Manifest, photos: Sequence[Surveyed]) -> tuple[list[Surveyed], ...]:
    """Trained on, validated on, and new to the model. Test photos and their relatives are in none."""
    role = {digest: split for split, digests in manifest.split.items() for digest in digests}
    role |= {item.hash: TEST for item in photos if item.photo.split == TEST}
    distinct = {item.hash: item for item in photos if role.get(item.hash) not in (TEST, UNUSED)}.values()
    return tuple([item for item in distinct if role.get(item.hash) == split] for split in (TRAIN, VAL, None))


def _in_turn(queues: Iterable[list[Surveyed]]) -> list[Surveyed]:
    return [item for turn in itertools.zip_longest(*queues) for item in turn if item]


def _across_lighting(photos: list[Surveyed], rng: random.Random) -> list[Surveyed]:
    """An order whose every beginning has dim, middling and bright photos."""
    ranked, count = sorted(photos, key=lambda item: (item.brightness, item.hash)), len(photos)
    bands = [
        ranked[band * count // _LIGHT_BANDS : (band + 1) * count // _LIGHT_BANDS]
        for band in range(_LIGHT_BANDS)
    ]
    return _in_turn(rng.sample(band, len(band)) for band in rng.sample(bands, len(bands)))


def balanced_sample(photos: Sequence[Surveyed], count: int, seed: int) -> list[Surveyed]:
    """Take from each label in turn, so that a rare grade is not missed, and within it across the lighting."""
    by_label, rng = defaultdict(list), random.Random(seed)
    for item in photos:
        by_label[item.photo.label].append(item)
    return _in_turn(_across_lighting(by_label[label], rng) for label in sorted(by_label))[:count]


def calibration_photos(
    manifest: Manifest, photos: Sequence[Surveyed], count: int, seed: int
) -> list[Surveyed]:
    """From the training photos, unless DATA is mostly new ones. Enough are always left for the gate."""
    trained, validated, new = _by_role(manifest, photos)
    pool, held_out = (trained, validated + new) if len(trained) >= len(new) else (new, validated)
    labels = {folded(label) for label in manifest.labels}
    if any(folded(item.photo.label) in labels for item in pool):
        count = min(count, max(len(pool) // 2, len(pool) + len(held_out) - _ENOUGH_HELD_OUT))
    chosen = balanced_sample(pool, count, seed)
    if len(chosen) < FEWEST_IMAGES:
        raise BadInput(
            f"There are too few photos to calibrate on: {len(chosen)}, besides the test's and the gate's. "
            f"It takes {FEWEST_IMAGES}. Give the training set, or more frames."
        )
    return chosen


def off_limits(manifest: Manifest) -> set[str]:
    """The hashes of photos that a gate must not see."""
    calibration = manifest.calibration.photos if manifest.calibration else []
    return {*calibration, *manifest.split.get(TEST, []), *manifest.split.get(UNUSED, [])}


def gate_photos(manifest: Manifest, photos: Sequence[Surveyed], most: int) -> list[Surveyed]:
    """Held-out photos where there are enough: a model is too sure of its training photos to show a drift."""
    barred = off_limits(manifest)
    trained, validated, new = (
        [p for p in part if p.hash not in barred] for part in _by_role(manifest, photos)
    )
    chosen = balanced_sample(validated + new, most, seed=0)
    chosen += balanced_sample(trained, max(0, _ENOUGH_HELD_OUT - len(chosen)), seed=0)
    if not chosen:
        raise BadInput(
            "There are no photos for the gate but test and calibration ones. Give the training set."
        )
    return chosen
