"""What a model folder keeps of the photos that it learned from, to know them and their relatives again."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgepest.core.errors import BadInput
from edgepest.core.folder import ModelFolder
from edgepest.data.photos import DataSpec, Photo
from edgepest.data.read import grouped, read_ungrouped
from edgepest.data.survey import Surveyed
from edgepest.data.twins import Thumbnail

_THUMBNAILS, _NAMES = "thumbnails", "names"


@dataclass(frozen=True)
class Seen:
    thumbnails: list[Thumbnail]
    names: list[str]

    @classmethod
    def of(cls, items: list[Surveyed]) -> "Seen":
        return cls([item.thumbnail for item in items], [item.photo.name for item in items])

    @classmethod
    def by(cls, folder: ModelFolder) -> "Seen":
        """Nothing, for a pack."""
        return cls(
            list(np.load(folder.file(_THUMBNAILS), allow_pickle=False)) if folder.has(_THUMBNAILS) else [],
            json.loads(folder.file(_NAMES).read_bytes()) if folder.has(_NAMES) else [],
        )

    def __add__(self, more: "Seen") -> "Seen":
        return Seen(self.thumbnails + more.thumbnails, self.names + more.names)

    def files(self, scratch: Path) -> dict[str, Path]:
        np.save(scratch / "seen.npy", self.thumbnails)
        (scratch / "seen.json").write_text(json.dumps(sorted(set(self.names))))
        return {_THUMBNAILS: scratch / "seen.npy", _NAMES: scratch / "seen.json"}


def read_as_trained(folder: ModelFolder, data: DataSpec) -> tuple[DataSpec, list[Photo]]:
    """The set that a model learned from is grouped as it was. On another, the pattern could misfire."""
    photos, training = read_ungrouped(data), folder.manifest.training
    if not data.group_by and training and training.group_by:
        learned = {Path(name).name for name in Seen.by(folder).names}
        if any(photo.path.name in learned for photo in photos):
            with suppress(BadInput):  # it has been added to, or given groups of its own
                return replace(data, group_by=training.group_by), grouped(photos, training.group_by)
    return data, grouped(photos, data.group_by)
