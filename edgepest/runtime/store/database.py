"""The writing end of the database."""

import itertools
import logging
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from edgepest.core.reading import CameraReading
from edgepest.runtime.store import schema

log = logging.getLogger(__name__)

_SIDE_FILES = ("-wal", "-shm", "")
_INSERT = f"""
INSERT INTO readings ({", ".join(schema.COLUMNS)}) VALUES (:{", :".join(schema.COLUMNS)})
ON CONFLICT (id) DO UPDATE SET
    time = CASE WHEN excluded.clock_trusted > clock_trusted THEN excluded.time ELSE time END,
    clock_trusted = max(clock_trusted, excluded.clock_trusted),
    evidence = coalesce(evidence, excluded.evidence)
WHERE box = excluded.box
    AND (excluded.clock_trusted > clock_trusted OR (evidence IS NULL AND excluded.evidence IS NOT NULL))
"""
_MEND = """
UPDATE readings SET clock_trusted = 1,
    time = strftime('%Y-%m-%dT%H:%M:%f+00:00', monotonic_s + ?, 'unixepoch')
WHERE clock_trusted = 0 AND box = ? AND boot_id = ?
"""
_PRUNED_AT_ONCE = 200


def is_damage(error: BaseException) -> bool:
    """A full or failing disk raises the subclass `OperationalError`."""
    return type(error) is sqlite3.DatabaseError


def set_aside(path: Path) -> None:
    names = (path.with_name(f"damaged-{number}.sqlite") for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    for ending in _SIDE_FILES:
        if Path(f"{path}{ending}").exists():
            Path(f"{path}{ending}").rename(f"{aside}{ending}")
    log.warning("The store was damaged. It is kept as %s, and a new one is started.", aside)


class Database:
    def __init__(self, path: Path, log_bytes: int) -> None:
        """`log_bytes` is about how large SQLite's write-ahead log may grow."""
        if not path.exists():
            schema.create(path)
        if not path.stat().st_size:  # a power cut's work, and SQLite would delete the log beside it
            raise sqlite3.DatabaseError("the file is empty")
        self._mended: set[tuple[str, str]] = set()
        self._connection = sqlite3.connect(path, timeout=1, check_same_thread=False)
        try:
            schema.require_ours(self._connection, path)
            self._connection.execute("SELECT max(sequence) FROM readings").fetchone()
            self._connection.execute("PRAGMA synchronous = NORMAL")
            self._connection.execute(f"PRAGMA wal_autocheckpoint = {log_bytes // self._pragma('page_size')}")
            self._connection.execute(f"PRAGMA journal_size_limit = {log_bytes}")
            self._connection.execute("PRAGMA cache_size = -512")
            schema.add_missing_columns(self._connection)
        except BaseException:
            self.close()
            raise

    def require_sound(self) -> None:
        """Reads the whole file, since adding to its end would not meet damage further back."""
        if self._connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError("it failed its check")

    def _pragma(self, name: str) -> int:
        return int(self._connection.execute(f"PRAGMA {name}").fetchone()[0])

    @property
    def size(self) -> int:
        return self._pragma("page_count") * self._pragma("page_size")

    def add(self, readings: Sequence[CameraReading], files: Iterable[tuple[str, str]]) -> None:
        """All or none, and each id once. When a boot's clock is trusted, its earlier times are put right."""
        trusted = {(reading.box, reading.boot_id): reading for reading in readings if reading.clock_trusted}
        mended = self._mended - {(r.box, r.boot_id) for r in readings if not r.clock_trusted}
        with self._connection:
            self._connection.executemany(_INSERT, map(schema.to_row, readings))
            self._connection.executemany("INSERT OR IGNORE INTO graded_files VALUES (?, ?)", files)
            for boot in trusted.keys() - mended:
                self._connection.execute(_MEND, (trusted[boot].unix_s - trusted[boot].monotonic_s, *boot))
        self._mended = mended | trusted.keys()

    def note(self, facts: Mapping[tuple[str, str], str]) -> None:
        with self._connection:
            rows = ((*key, value) for key, value in facts.items())
            self._connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", rows)

    def has_picture(self, reading_id: str) -> bool:
        query = "SELECT 1 FROM readings WHERE id = ? AND evidence IS NOT NULL"
        return bool(self._connection.execute(query, (reading_id,)).fetchone())

    def forget_pictures(self, through: str) -> None:
        with self._connection:
            self._connection.execute("UPDATE readings SET evidence = NULL WHERE evidence <= ?", (through,))

    def has_file(self, camera: str, key: str) -> bool:
        query = "SELECT 1 FROM graded_files WHERE camera = ? AND key = ?"
        return bool(self._connection.execute(query, (camera, key)).fetchone())

    def shrink_to(self, size: int) -> int:
        """Delete the oldest readings, by the order stored and never by their times. Returns how many."""
        deleted = 0
        while self.size > size and deleted < 100 * _PRUNED_AT_ONCE:  # the rest waits, and the watchdog is fed
            with self._connection:
                count = self._connection.execute(
                    "DELETE FROM readings WHERE sequence < min("
                    "(SELECT min(sequence) FROM readings) + ?, (SELECT max(sequence) FROM readings))",
                    (_PRUNED_AT_ONCE,),
                ).rowcount
            self._connection.executescript("PRAGMA incremental_vacuum")
            if not count:
                break
            deleted += count
        return deleted

    def close(self) -> None:
        self._connection.close()
