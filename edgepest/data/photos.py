"""A labelled photo set."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from edgepest.core.counting import Counting
from edgepest.core.errors import BadInput
from edgepest.core.labels import folded
from edgepest.core.manifest import Manifest

TRAIN, VAL, TEST = "train", "val", "test"
UNUSED = "unused"
"""In no split, because a relative is in one that judges training."""
_SPLITS = {
    **dict.fromkeys(("train", "training", "训练"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "验证"), VAL),
    **dict.fromkeys(("test", "testing", "测试"), TEST),
}


def split_named(name: str) -> str | None:
    return _SPLITS.get(re.sub(r"[\s_-]?(set|data|images|集)$", "", name.casefold()))


class Box(NamedTuple):
    """An insect's centre and size. A point has no size."""

    category: str
    x: float
    y: float
    width: float
    height: float
    relative: bool = False
    """In shares of the photo's sides, not in pixels."""
    marked_on: tuple[float, float] | None = None
    """The width and height that the file gives the photo."""


@dataclass(frozen=True)
class Photo:
    path: Path
    name: str
    """Its path within the set, with forward slashes."""
    label: str
    split: str | None = None
    group: str | None = None
    boxes: tuple[Box, ...] | None = None
    """Where the label came from counting them."""


@dataclass(frozen=True)
class DataSpec:
    """DATA, and what is known of how to read it."""

    path: Path
    group_by: str | None = None
    grades: list[str] | None = None
    classes: bool = False
    counting: Counting = Counting()
    renamed: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def for_model(cls, path: Path, manifest: Manifest, category: str | None = None) -> "DataSpec":
        counting = manifest.counting.model_copy(update={"category": category} if category else {})
        return cls(path, grades=manifest.labels, counting=counting)

    def known_order(self, photos: Sequence[Photo]) -> list[str] | None:
        return None if photos[0].boxes is None else self.counting.names


def label_indices(photos: Sequence[Photo], labels: Sequence[str]) -> list[int]:
    """Match labels by name, so that a class missing from one split shifts nothing."""
    index = {folded(label): number for number, label in enumerate(labels)}
    for photo in photos:
        if folded(photo.label) not in index:
            raise BadInput(
                f"{photo.path} is labelled '{photo.label}', and the model's labels are {', '.join(labels)}. "
                "Rename the label, leave those photos out, or give `eval` a --map."
            )
    return [index[folded(photo.label)] for photo in photos]
