"""Split photos so that related ones stay on one side."""

import random
from collections import Counter
from collections.abc import Sequence

from edgepest.core.errors import BadInput
from edgepest.data.families import members
from edgepest.data.photos import TEST, TRAIN, UNUSED, VAL, Photo

Sides = list[str]
"""Each photo's split."""


def _declared(photos: Sequence[Photo], groups: list[list[int]], order: Sequence[str]) -> Sides:
    """A family that crosses splits stays in the first of `order` that it touches."""
    sides = [photo.split if photo.split and photo.split in order else TRAIN for photo in photos]
    for indices in groups:
        kept = next(side for side in order if any(sides[index] == side for index in indices))
        for index in indices:
            if sides[index] != kept:
                sides[index] = UNUSED
    return sides


def _draw(
    sides: Sides, side: str, share: float, groups: list[list[int]], labels: list[str], seed: int
) -> None:
    """Move `share` of the training photos to `side`."""
    free = [kept for indices in groups if (kept := [index for index in indices if sides[index] == TRAIN])]
    for index in _held_out(free, labels, share, seed):
        sides[index] = side


def assign_splits(
    photos: Sequence[Photo], family: Sequence[int], val_share: float, test_share: float, seed: int
) -> Sides:
    """Declared splits stand, and one that is missing is drawn from training."""
    groups, labels = members(family), [photo.label for photo in photos]
    sides = _declared(photos, groups, (TEST, VAL, TRAIN))
    if test_share and TEST not in sides:
        _draw(sides, TEST, test_share, groups, labels, seed)
        val_share /= 1 - test_share
    if VAL not in sides:
        _draw(sides, VAL, val_share, groups, labels, seed)
    return sides


def assign_folds(
    photos: Sequence[Photo], family: Sequence[int], folds: int, val_share: float, seed: int
) -> list[Sides]:
    """One split for each fold, which stands as its test. The declared test and its relatives are in none."""
    groups, labels = members(family), [photo.label for photo in photos]
    pool = [side if side == TRAIN else UNUSED for side in _declared(photos, groups, (TEST, TRAIN))]
    groups = [indices for indices in groups if pool[indices[0]] == TRAIN]
    spread = Counter(label for indices in groups for label in {labels[index] for index in indices})
    if len(groups) < folds:
        raise BadInput(f"{len(groups)} unrelated photos or groups cannot fill {folds} folds. Use fewer.")
    if lone := [label for label, count in spread.items() if count < 2]:
        raise BadInput(f"Only one photo or group is labelled '{lone[0]}', and folds need two. Add some.")
    splits = []
    for held in _dealt(groups, labels, folds, seed):
        sides = list(pool)
        for index in held:
            sides[index] = TEST
        _draw(sides, VAL, val_share, groups, labels, seed)
        splits.append(sides)
    return splits


def _dealt(groups: list[list[int]], labels: Sequence[str], folds: int, seed: int) -> list[list[int]]:
    """Give each group, the largest first, to the fold that is shortest of its labels."""
    total = Counter(labels[index] for group in groups for index in group)
    held: list[list[int]] = [[] for _ in range(folds)]
    taken: list[Counter[str]] = [Counter() for _ in range(folds)]
    for group in sorted(random.Random(seed).sample(groups, len(groups)), key=len, reverse=True):
        counts = Counter(labels[index] for index in group)
        crowding = [sum(has[label] * n / total[label] for label, n in counts.items()) for has in taken]
        _, _, fold = min(zip(crowding, map(len, held), range(folds), strict=True))
        held[fold] += group
        taken[fold] += counts
    return held


def _held_out(groups: list[list[int]], labels: Sequence[str], share: float, seed: int) -> list[int]:
    """Take each group that brings the labels nearer their share and leaves every label in training."""
    total = Counter(labels[index] for group in groups for index in group)
    wanted = {label: max(1.0, share * count) for label, count in total.items()}
    taken: Counter[str] = Counter()
    chosen: list[int] = []
    spare: list[list[int]] = []
    for group in random.Random(seed).sample(groups, len(groups)):
        counts = Counter(labels[index] for index in group)
        if any(taken[label] + count == total[label] for label, count in counts.items()):
            continue
        spare.append(group)
        gain = sum(
            ((taken[label] - wanted[label]) ** 2 - (taken[label] + count - wanted[label]) ** 2)
            / wanted[label]
            for label, count in counts.items()
        )
        if gain > 0:
            taken += counts
            chosen += group
    if not spare:
        raise BadInput(
            "There are too few photos or groups to hold any out. "
            "Each label needs photos from at least two groups."
        )
    return chosen or min(spare, key=len)
