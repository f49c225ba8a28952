"""What the three formats have in common."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from edgepest.core.text import read_text
from edgepest.data.finder import PhotoFinder
from edgepest.data.photos import Box, split_named


@dataclass(frozen=True)
class Marked:
    path: Path
    boxes: tuple[Box, ...]
    split: str | None = None


def split_in(names: Iterable[str]) -> str | None:
    """The split that folder or file names such as `valid` and `instances_train2017` stand for."""
    words = (word for name in names for word in re.findall(r"[a-z]+", name.casefold()))
    return next(filter(None, map(split_named, reversed(list(words)))), None)


def listed_splits(lists: Iterable[Path], finder: PhotoFinder) -> dict[Path, str]:
    """By photo, from files such as `val.txt` that name one on each line."""
    splits: dict[Path, str] = {}
    for path in lists:
        if split := split_named(path.stem.removeprefix("autosplit_")):
            names = filter(None, map(str.strip, read_text(path, 200).splitlines()))
            splits |= {photo: split for name in names for photo in finder.matches(name)}
    return splits
