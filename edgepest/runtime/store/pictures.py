"""Evidence pictures. They are numbered as they come, so that the oldest is known without a clock."""

import re
import zlib
from collections import deque
from pathlib import Path

from edgepest.core.disk import replacing

FOLDER = "pictures"
_NAME = re.compile(r"(\d{9})-[0-9a-f]{8}(\.plain)?\.jpg")


def is_ours(evidence: str) -> bool:
    """A store from elsewhere must not lead to other files."""
    folder, _, name = evidence.partition("/")
    return folder == FOLDER and bool(_NAME.fullmatch(name))


def plain(store: Path, evidence: str) -> Path:
    """The picture without marks."""
    unmarked = (path := store / evidence).with_suffix(".plain.jpg")
    return unmarked if unmarked.exists() else path


class Pictures:
    def __init__(self, store: Path) -> None:
        self._folder = store / FOLDER
        for unfinished in self._folder.glob(".*.jpg.*.new"):
            unfinished.unlink()
        ours = sorted(path for path in self._folder.glob("*.jpg") if _NAME.fullmatch(path.name))
        self._kept = deque((path.name, path.stat().st_size) for path in ours)
        self._number = int(ours[-1].name[:9]) if ours else 0
        self.size = sum(size for _, size in self._kept)
        self.deleted_through: str | None = None

    def add(self, jpeg: bytes, reading_id: str, plain_jpeg: bytes | None = None) -> str:
        """Its path within the store."""
        self._number += 1
        stem = f"{self._number:09d}-{zlib.crc32(reading_id.encode()):08x}"
        self._folder.mkdir(exist_ok=True)
        for name, content in ((f"{stem}.jpg", jpeg), (f"{stem}.plain.jpg", plain_jpeg)):
            if content:
                with replacing(self._folder / name) as scratch:
                    scratch.write_bytes(content)
                self._kept.append((name, len(content)))
                self.size += len(content)
        return f"{FOLDER}/{stem}.jpg"

    def release(self, wanted_bytes: int) -> int:
        """Delete the oldest until that much is free or none is left. Returns what was freed."""
        freed = 0
        while self._kept and freed < wanted_bytes:
            (self._folder / self._kept[0][0]).unlink(missing_ok=True)
            self.deleted_through = f"{FOLDER}/{self._kept[0][0]}"
            freed += self._kept.popleft()[1]
        self.size -= freed
        return freed
