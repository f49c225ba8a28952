"""A set in a zip file."""

import atexit
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from edgepest.core.disk import cache_folder
from edgepest.core.errors import BadInput
from edgepest.core.listing import is_litter
from edgepest.core.text import text_of

_MOST_FILES = 2_000_000
_MOST_GB = 500
_UTF8_NAME = 0x800


def _unpack(archive: zipfile.ZipFile, path: Path, into: Path) -> None:
    entries = archive.infolist()
    size = sum(entry.file_size for entry in entries)
    if len(entries) > _MOST_FILES or size > _MOST_GB * 10**9:
        raise BadInput(
            f"{path} is over the limit of {_MOST_FILES:,} files or {_MOST_GB} GB. Unzip it yourself."
        )
    if size > shutil.disk_usage(into).free:
        raise BadInput(f"{path} unpacks to {size / 1e9:.1f} GB, which {into.parents[1]} has no room for.")
    # Windows and macOS write names in their own encoding without saying so, and Python reads them as CP437.
    if unmarked := [entry for entry in entries if not entry.flag_bits & _UTF8_NAME]:
        names = text_of("\n".join(entry.filename for entry in unmarked).encode("cp437"), path)
        for entry, name in zip(unmarked, names.split("\n"), strict=True):
            entry.filename = name
    for entry in entries:
        entry.filename = entry.filename.replace("\\", "/")
        if not any(is_litter(part) for part in entry.filename.split("/") if part != "."):
            archive.extract(entry, into)


def unzipped(path: Path) -> Path:
    """A folder of the same name with the content, which lasts until the program ends."""
    (cache := cache_folder("unzipped")).mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=cache))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    (folder := scratch / path.name).mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            _unpack(archive, path, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError):
        raise BadInput(f"{path} is cut off, corrupt or not a zip file. Copy it again.") from None
    except RuntimeError:  # which includes NotImplementedError
        raise BadInput(f"{path} has a password or an unusual compression. Unzip it yourself.") from None
    return folder
