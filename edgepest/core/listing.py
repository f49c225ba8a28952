"""The files in a folder, and their names."""

import os
import re
from collections.abc import Collection
from pathlib import Path


def natural_key(text: str) -> list[str | int]:
    """Sort `2` before `10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text.casefold())]


def printable(name: str) -> str:
    """Spell out the bytes of a file's name that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def is_litter(name: str) -> bool:
    """What operating systems, notebooks and file servers leave among photos."""
    return name.startswith(".") or name in {
        "__MACOSX",
        "@eaDir",
        "$RECYCLE.BIN",
        "System Volume Information",
        "lost+found",
    }


def files_under(
    folder: Path, suffixes: Collection[str], list_closed: bool = False, above: frozenset[Path] = frozenset()
) -> list[Path]:
    """Files at any depth, in natural order. Links are followed, but not in a circle.

    With `list_closed`, a subfolder that cannot be opened is listed itself, to fail alone when it is read.
    """
    real = folder.resolve()
    if real in above:
        return []
    found: list[Path] = []
    for entry in sorted(os.scandir(folder), key=lambda entry: (natural_key(entry.name), entry.name)):
        path = folder / entry.name
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            try:
                found += files_under(path, suffixes, list_closed, above | {real})
            except OSError:
                if not list_closed:
                    raise
                found.append(path)
        elif path.suffix.lower() in suffixes:
            found.append(path)
    return found
