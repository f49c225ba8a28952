"""Hashes, durable writes and the cache."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MOST_CACHED = 12


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, so that a power cut cannot undo a later rename."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` in one step if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.new")
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_sealed(path: Path, content: bytes | memoryview) -> None:
    """Write in one step, with the content's hash at the end."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.write(hashlib.sha256(content).digest())


def read_sealed(path: Path) -> bytes | None:
    """What `write_sealed` wrote, or None if the file is absent, cut off or changed."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        content = file.read(max(0, os.fstat(file.fileno()).st_size - 32))
        return content if hashlib.sha256(content).digest() == file.read() else None


def cache_folder(name: str) -> Path:
    """A place for what can be made again. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgepest" / name


def cache_file(folder: str, key: object) -> Path:
    """Named by all that its content depends on."""
    return cache_folder(folder) / hashlib.sha256(repr(key).encode()).hexdigest()


def read_cached(path: Path) -> bytes | None:
    with suppress(OSError):
        os.utime(path)
    return read_sealed(path)


def write_cached(path: Path, content: bytes | memoryview) -> None:
    """Of the files beside it with its suffix, only those that were used last stay."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_sealed(path, content)
    with suppress(FileNotFoundError):  # another process is doing the same
        others = set(path.parent.glob(f"[!.]*{path.suffix}")) - {path}
        for old in sorted(others, key=lambda file: -file.stat().st_mtime)[_MOST_CACHED - 1 :]:
            old.unlink()
