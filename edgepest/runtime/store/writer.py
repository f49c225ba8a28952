"""Keep readings and pictures within a quota, through a full disk and a damaged file."""

import errno
import fcntl
import logging
import os
import shutil
import sqlite3
import threading
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.reading import CameraReading
from edgepest.runtime.store import schema
from edgepest.runtime.store.database import Database, is_damage, set_aside
from edgepest.runtime.store.pictures import Pictures

log = logging.getLogger(__name__)

MOST_WAITING = 20_000
_MOST_RESERVE, _RESERVE_SHARE = 200_000_000, 0.1
_MOST_LOG = 2_000_000
_BATCH = 500


def _locked(folder: Path) -> int:
    """The kernel lets go of the lock however the process ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise BadInput(
            f"Another monitor or hub is writing to {folder}. Stop it, or give this one its own store."
        ) from None
    return descriptor


class Store:
    """One thread adds and flushes. Any may ask `has_file`."""

    def __init__(self, folder: Path, quota_mb: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.lost = folder, 0
        self.facts: dict[tuple[str, str], str] = {}
        """By kind and name. They are written after the readings that are waiting."""
        self._lock, self._turn = _locked(folder), threading.Lock()
        self._path, self._quota = folder / schema.FILE, int(quota_mb * 1e6)
        disk_bytes = shutil.disk_usage(folder).total
        self._reserve = min(_MOST_RESERVE, int(_RESERVE_SHARE * disk_bytes))
        self._log_bytes = min(_MOST_LOG, self._quota // 10, max(self._reserve // 4, 8192))
        self._waiting: deque[tuple[CameraReading, tuple[str, ...]]] = deque()
        self._waiting_pictured: set[str] = set()
        self._database: Database | None = None
        self.trouble, self._pruning, self._checked = "", False, False
        try:
            if not os.access(folder, os.W_OK) or (self._path.exists() and not os.access(self._path, os.W_OK)):
                raise PermissionError(errno.EACCES, "The store cannot be written to", str(folder))
            for unfinished in folder.glob(f".{schema.FILE}.*.new*"):
                unfinished.unlink()
            self._pictures = Pictures(folder)
            self.flush()
        except BaseException:
            os.close(self._lock)
            raise

    @property
    def waiting(self) -> int:
        """How many readings are not on the disk yet."""
        return len(self._waiting)

    def _opened(self) -> Database:
        if not self._path.exists():  # moved away, or deleted, under a running monitor
            self._close_database()
        self._database = self._database or Database(self._path, self._log_bytes)
        if not self._checked:
            self._database.require_sound()
            self._checked = True
        return self._database

    def _make_room(self, wanted_bytes: int) -> bool:
        """Pictures give way to the quota, and to a reserve on the disk for readings."""
        readings = (self._database.size if self._database else 0) + 2 * self._log_bytes
        over = readings + self._pictures.size - self._quota
        short = max(over, self._reserve - shutil.disk_usage(self.folder).free) + wanted_bytes
        return self._pictures.release(short) >= short

    def add(
        self,
        reading: CameraReading,
        jpeg: bytes | None = None,
        file_keys: tuple[str, ...] = (),
        plain_jpeg: bytes | None = None,
    ) -> None:
        """The reading waits for `flush`. Its picture is written now, if there is room."""
        if jpeg and (size := len(jpeg) + len(plain_jpeg or b"")) < self._quota // 2:
            with self._turn, suppress(OSError, sqlite3.DatabaseError):
                if self._make_room(size):
                    reading = replace(reading, evidence=self._pictures.add(jpeg, reading.id, plain_jpeg))
        if reading.evidence:
            self._waiting_pictured.add(reading.id)
        self._waiting.append((reading, file_keys))
        if len(self._waiting) > MOST_WAITING:
            self._done_waiting()
            self.lost += 1

    def _done_waiting(self) -> CameraReading:
        if (reading := self._waiting.popleft()[0]).evidence:
            self._waiting_pictured.discard(reading.id)
        return reading

    def _write(self, stored: list[CameraReading]) -> None:
        self.folder.mkdir(exist_ok=True)
        self._make_room(0)
        database = self._opened()
        while batch := [self._waiting[n] for n in range(min(_BATCH, len(self._waiting)))]:
            graded_files = [(reading.camera, key) for reading, keys in batch for key in keys]
            database.add([reading for reading, _ in batch], graded_files)
            stored += [self._done_waiting() for _ in batch]
        if self.facts:
            database.note(self.facts)
            self.facts.clear()
        self._make_room(0)
        if self._pictures.deleted_through:
            database.forget_pictures(self._pictures.deleted_through)
            self._pictures.deleted_through = None
        if database.shrink_to(self._quota - 2 * self._log_bytes) and not self._pruning:
            log.warning(
                "Readings alone fill the quota of %g MB, so the oldest are deleted.", self._quota / 1e6
            )
            self._pruning = True

    def flush(self) -> list[CameraReading]:
        """The readings that have now been stored. If the disk takes none, they wait for the next call."""
        stored: list[CameraReading] = []
        with self._turn:
            try:
                try:
                    self._write(stored)
                except sqlite3.DatabaseError as error:
                    self._close_database()
                    if not is_damage(error):
                        raise
                    set_aside(self._path)
                    self._write(stored)
            except (OSError, sqlite3.OperationalError) as error:
                if not self.trouble:
                    log.warning("%s cannot be written to (%s). Readings wait in memory.", self.folder, error)
                self.trouble = str(error)
                return stored
        if self.trouble:
            log.warning("%s takes readings again; %d were lost.", self.folder, self.lost)
            self.trouble = ""
        return stored

    def has_file(self, camera: str, key: str) -> bool:
        with self._turn, suppress(OSError, sqlite3.DatabaseError):
            return self._opened().has_file(camera, key)
        return False

    def has_picture(self, reading_id: str) -> bool:
        if reading_id in self._waiting_pictured:
            return True
        with self._turn, suppress(OSError, sqlite3.DatabaseError):
            return self._opened().has_picture(reading_id)
        return False

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def close(self) -> None:
        with self._turn:
            self._close_database()
        os.close(self._lock)
