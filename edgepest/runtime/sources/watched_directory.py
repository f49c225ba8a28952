"""A directory that a trail camera uploads to. Each image is graded once, under any number of names."""

import hashlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgepest.core import images
from edgepest.core.errors import ImageTooLargeError, Unreadable
from edgepest.core.listing import files_under
from edgepest.runtime.sources.frames import Frame, Frames, Gap, Origin

POLL_INTERVAL_S = 1.0
UPLOAD_TIMEOUT_S = 60.0
"""How long an image that cannot be decoded may be an upload that has paused."""
_MAX_POLL_INTERVAL_S = 60.0
_IDLE_TO_SCAN_RATIO = 200
_MAX_UNFLUSHED_KEYS = 1000
_READABLE_AGAIN = Gap("idle", "the directory can be read again, and has no new image")


def _hash_key(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


@dataclass(frozen=True)
class _FileVersion:
    path: Path
    modified_unix_s: float
    metadata_key: str
    """Changes with any write. It is stored beside the content's key, so a restart reads no file again."""
    version_1_key: str
    """All that a version 1 store has of the files that were graded into it."""


def _list_files(directory: Path) -> list[_FileVersion]:
    """Return the oldest first, and a file before a link to it."""
    files = []
    for path in files_under(directory, images.PHOTO_SUFFIXES, list_closed=True):
        with suppress(OSError):
            status = path.stat()
            name_and_size = f"{path.relative_to(directory)} {status.st_size}"
            metadata_key = _hash_key(
                os.fsencode(f"{name_and_size} {status.st_mtime_ns} {status.st_ctime_ns}")
            )
            version_1_key = _hash_key(os.fsencode(f"{name_and_size} {int(status.st_mtime)}"))
            files.append(_FileVersion(path, status.st_mtime, metadata_key, version_1_key))
    return sorted(files, key=lambda file: (file.modified_unix_s, os.path.islink(file.path)))  # noqa: PTH114


class _DirectoryWatcher:
    def __init__(self, was_stored: Callable[[str], bool]) -> None:
        self._was_stored = was_stored
        self._finished: set[_FileVersion] = set()
        self._first_seen_s: dict[_FileVersion, float] = {}
        self._recent_content_keys: deque[str] = deque(maxlen=_MAX_UNFLUSHED_KEYS)

    @property
    def has_pending_files(self) -> bool:
        return bool(self._first_seen_s.keys() - self._finished)

    def select_stable_files(self, files: list[_FileVersion]) -> list[_FileVersion]:
        """Return the ungraded files that have not changed since the last call."""
        self._finished = {
            file
            for file in files
            if file in self._finished
            or self._was_stored(file.metadata_key)
            or self._was_stored(file.version_1_key)
        }
        pending = [file for file in files if file not in self._finished]
        stable = [file for file in pending if file in self._first_seen_s]
        now_s = time.monotonic()
        self._first_seen_s = {file: self._first_seen_s.get(file, now_s) for file in pending}
        return stable

    def read_file(self, file: _FileVersion) -> Frame | Gap | None:
        """Return None for a copy of a graded image, and for an upload that may still be completed."""
        start_time_s = time.monotonic()
        try:
            data = images.read_bytes(file.path)
            content_key = _hash_key(data)
            if content_key in self._recent_content_keys or self._was_stored(content_key):
                self._finished.add(file)
                return None
            image = images.decode(data)
        except Unreadable as error:
            may_be_incomplete = start_time_s - self._first_seen_s[file] < UPLOAD_TIMEOUT_S
            if may_be_incomplete and not isinstance(error, ImageTooLargeError):
                return None
            self._finished.add(file)
            return Gap(error.status, str(error), Origin(str(file.path), (file.metadata_key,)))
        self._finished.add(file)
        self._recent_content_keys.append(content_key)
        return Frame(
            image,
            decode_ms=round(1000 * (time.monotonic() - start_time_s), 3),
            age_ms=round(1000 * max(0.0, time.time() - file.modified_unix_s), 1),
            origin=Origin(str(file.path), (content_key, file.metadata_key)),
        )


def watch_directory(
    directory: Path, was_stored: Callable[[str], bool], stop: threading.Event, is_reported_down: bool = False
) -> Frames:
    """Yield each new image. `was_stored` takes a key of `Origin`.

    `is_reported_down` says that the last stored reading is `no_signal`, which a later reading must end.
    """
    watcher = _DirectoryWatcher(was_stored)
    delay_s = 0.0
    is_unreadable = False
    while not stop.wait(delay_s):
        start_time_s = time.monotonic()
        delay_s = POLL_INTERVAL_S
        try:
            files = _list_files(directory)
        except OSError as error:
            if not is_unreadable:
                yield Gap("no_signal", f"the directory cannot be read ({error.strerror})")
            is_unreadable = is_reported_down = True
            continue
        is_unreadable = False
        scan_s = time.monotonic() - start_time_s
        for file in watcher.select_stable_files(files):
            if item := watcher.read_file(file):
                is_reported_down = False
                yield item
                del item  # or its image would stay in memory while the next is decoded
            if stop.is_set():
                return
        if watcher.has_pending_files:
            continue
        if is_reported_down:
            is_reported_down = False
            yield _READABLE_AGAIN
        delay_s = max(POLL_INTERVAL_S, min(_MAX_POLL_INTERVAL_S, _IDLE_TO_SCAN_RATIO * scan_s))
