"""Find the photo that a table or an annotation names."""

import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from edgepest.core.errors import BadInput
from edgepest.core.images import PHOTO_SUFFIXES
from edgepest.core.listing import files_under


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold()).parts


class PhotoFinder:
    """Names may differ in case, lack their suffix or first folders, or start on another machine's disk."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in files_under(self.root, PHOTO_SUFFIXES):
            for name in (path.name, path.stem):
                found[_parts(name)[0]].append(path)
        return found

    def matches(self, name: str) -> list[Path]:
        if not (parts := _parts(name := name.replace("\\", "/"))):
            return []
        if "\0" not in name and len(name) < 1000 and (self.root / name).is_file():
            return [self.root / name]
        return [
            path
            for path in self._by_name.get(parts[-1], [])
            # One path must end with the other: `train/a.jpg` is never `test/a.jpg`.
            if all(
                given == real
                for given, real in zip(parts[-2::-1], _parts(self.name(path))[-2::-1], strict=False)
            )
        ]

    def find(self, name: str, where: object) -> Path:
        found = self.matches(name)
        if not found:
            raise BadInput(f"{where}: there is no file {name}. Paths start from {self.root}.")
        if len(found) > 1:
            raise BadInput(f"{where}: {name} could be {found[0]} or {found[1]}. Give its folder too.")
        return found[0]

    def name(self, path: Path) -> str:
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()
