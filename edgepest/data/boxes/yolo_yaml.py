"""The YAML file at the top of a YOLO set, which names its categories and its splits' folders."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import yaml

from edgepest.core.errors import BadInput
from edgepest.core.text import read_text
from edgepest.data.photos import TEST, TRAIN, VAL


@dataclass(frozen=True)
class Description:
    names: dict[str, str] = field(default_factory=dict)
    folders: dict[tuple[str, ...], str] = field(default_factory=dict)

    def splits(self, photos: list[Path]) -> dict[Path, str]:
        """Its paths often start on another machine, so one has only to end as the photo's folder does."""
        found = {}
        for photo in photos:
            for folder, split in self.folders.items():
                if photo.parent.parts[-len(folder[-2:]) :] == folder[-2:]:
                    found[photo] = split
        return found


def describe_set(root: Path) -> Description:
    for path in sorted([*root.glob("*.yaml"), *root.glob("*.yml")]):
        try:
            content = yaml.safe_load(read_text(path, 1))
        except yaml.YAMLError:
            raise BadInput(f"{path} is not valid YAML. Correct it, or remove it.") from None
        if not isinstance(content, dict) or not isinstance(names := content.get("names"), list | dict):
            continue
        folders = {}
        for split in (TEST, VAL, TRAIN):  # a folder that is listed for training too is no test
            listed = content.get(split)
            for place in filter(None, listed if isinstance(listed, list) else [listed]):
                parts = PurePosixPath(str(place).replace("\\", "/")).parts
                folders[tuple(part for part in parts if part != "..")] = split
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return Description({str(number): str(name) for number, name in pairs}, folders)
    return Description()
