"""The store's format."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

from edgepest.core.disk import replacing
from edgepest.core.errors import BadInput
from edgepest.core.reading import CameraReading
from edgepest.runtime.store import pictures

FILE = "readings.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"EPST", "big")
SLOT_CHARACTERS = len("2027-06-01T08:0")
TO_REVIEW = "evidence IS NOT NULL AND status IN ('ok', 'uncertain', 'unfamiliar')"


_SERIES = "box, camera, name, field, plot"
HUB = "hub"
"""The kind of facts that only a store of many boxes has."""


def _series_of(row: str) -> str:
    """A camera that is moved starts a new one, so that past weeks stay with their plot."""
    return f"{row}.box, {row}.camera, {row}.series, coalesce({row}.field, ''), coalesce({row}.plot, '')"


def _tally(row: str, sign: str) -> str:
    """Add a reading to its ten minutes, or take it out."""
    return f"""
    INSERT INTO slots VALUES (
        (SELECT key FROM series WHERE ({_SERIES}) = ({_series_of(row)})),
        substr({row}.time, 1, {SLOT_CHARACTERS}),
        coalesce({row}.steady_label, ''),
        {sign}{row}.repeats,
        {sign}{row}.repeats * ({row}.status IN ('dark', 'inactive')),
        {sign}coalesce({row}.steady_count, 0) * {row}.repeats
    ) ON CONFLICT (series, slot, steady_label) DO UPDATE SET
        readings = readings + excluded.readings, resting = resting + excluded.resting,
        counted = counted + excluded.counted;"""


def _later_of(pointer: str) -> str:
    """A box stores its readings in order, whatever its clock says. A hub gets them in any order."""
    return f"""coalesce((
        SELECT sequence FROM readings WHERE sequence = {pointer} AND CASE WHEN boot_id = NEW.boot_id
        THEN monotonic_s > NEW.monotonic_s
        ELSE time > NEW.time AND time < strftime('%Y-%m-%dT%H:%M', 'now', '1 hour')
            AND EXISTS (SELECT 1 FROM facts WHERE kind = '{HUB}') END
    ), NEW.sequence)"""


# Each commit writes whole pages, so small ones spare the card.
_SCHEMA = f"""
PRAGMA page_size = 2048;
PRAGMA auto_vacuum = INCREMENTAL;
CREATE TABLE readings (
    sequence INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    box TEXT NOT NULL,
    camera TEXT NOT NULL,
    series TEXT NOT NULL,
    task TEXT NOT NULL,
    field TEXT,
    plot TEXT,
    latitude REAL,
    longitude REAL,
    time TEXT NOT NULL,
    clock_trusted INTEGER NOT NULL,
    boot_id TEXT NOT NULL,
    monotonic_s REAL NOT NULL,
    source TEXT NOT NULL,
    position_s REAL,
    status TEXT NOT NULL,
    reason TEXT,
    repeats INTEGER NOT NULL,
    label TEXT,
    confidence REAL,
    probabilities TEXT NOT NULL,
    count INTEGER,
    graded_count INTEGER,
    insects TEXT,
    areas TEXT,
    steady_label TEXT,
    steady_count INTEGER,
    lapse_s REAL,
    tiles INTEGER NOT NULL,
    age_ms REAL,
    dropped INTEGER NOT NULL,
    decode_ms REAL,
    check_ms REAL,
    resize_ms REAL,
    inference_ms REAL,
    latency_ms REAL,
    target_ms REAL,
    temperature_c REAL,
    backend TEXT NOT NULL,
    precision TEXT NOT NULL,
    model TEXT NOT NULL,
    evidence TEXT,
    target_scope TEXT
);
CREATE INDEX by_time ON readings (clock_trusted, time);
CREATE UNIQUE INDEX by_id ON readings (id);
CREATE INDEX by_evidence ON readings (evidence) WHERE evidence IS NOT NULL;
CREATE INDEX pictured ON readings (box, camera, series, time) WHERE evidence IS NOT NULL;
CREATE INDEX to_review ON readings (confidence) WHERE {TO_REVIEW};
CREATE TABLE series (
    key INTEGER PRIMARY KEY,
    box TEXT NOT NULL,
    camera TEXT NOT NULL,
    name TEXT NOT NULL,
    field TEXT NOT NULL,
    plot TEXT NOT NULL,
    latest INTEGER,
    graded INTEGER,
    UNIQUE ({_SERIES})
);
CREATE TABLE slots (
    series INTEGER NOT NULL,
    slot TEXT NOT NULL,
    steady_label TEXT NOT NULL,
    readings INTEGER NOT NULL,
    resting INTEGER NOT NULL,
    counted INTEGER NOT NULL,
    PRIMARY KEY (series, slot, steady_label)
) WITHOUT ROWID;
CREATE TRIGGER added AFTER INSERT ON readings BEGIN
    INSERT INTO series ({_SERIES}) VALUES ({_series_of("NEW")}) ON CONFLICT ({_SERIES}) DO NOTHING;
    UPDATE series SET latest = {_later_of("series.latest")},
        graded = CASE WHEN NEW.steady_label IS NULL OR NEW.label IS NULL THEN graded
        ELSE {_later_of("series.graded")} END
    WHERE ({_SERIES}) = ({_series_of("NEW")});
    {_tally("NEW", "+")}
END;
CREATE TRIGGER mended AFTER UPDATE OF time ON readings BEGIN
    {_tally("OLD", "-")}
    {_tally("NEW", "+")}
END;
CREATE TABLE reviews (
    id TEXT PRIMARY KEY,
    label TEXT NOT NULL,
    time TEXT NOT NULL,
    model_label TEXT,
    series TEXT NOT NULL,
    family TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE facts (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;
INSERT INTO facts VALUES ('store', 'id', lower(hex(randomblob(12))));
CREATE TABLE graded_files (
    camera TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (camera, key)
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
PRAGMA journal_mode = WAL;
"""
_AS_JSON = ("probabilities", "insects", "areas")
COLUMNS = [column.name for column in fields(CameraReading)]
_OPTIONAL_COLUMNS = {"target_scope": "TEXT"}
"""The nullable columns of `readings` that a store of this format may lack, with their SQL types.

Every release names the columns that it reads and writes, so adding one needs no new `FORMAT_VERSION`.
"""


def _find_missing_columns(connection: sqlite3.Connection) -> list[str]:
    existing_columns = {name for _, name, *_ in connection.execute("PRAGMA table_info(readings)")}
    return [name for name in _OPTIONAL_COLUMNS if name not in existing_columns]


def add_missing_columns(connection: sqlite3.Connection) -> None:
    """Migrate a store from an earlier release. Each statement is atomic and rewrites no row."""
    for name in _find_missing_columns(connection):
        connection.execute(f"ALTER TABLE readings ADD COLUMN {name} {_OPTIONAL_COLUMNS[name]}")


def build_select_list(connection: sqlite3.Connection, columns: Sequence[str] = COLUMNS) -> str:
    """Return SQL for `columns` of `readings`, by default those that `from_row` takes.

    A reader never migrates a store, so a missing column is selected as NULL.
    """
    missing_columns = _find_missing_columns(connection)
    return ", ".join("NULL" if name in missing_columns else f"readings.{name}" for name in columns)


def create(path: Path) -> None:
    """In one step, so that a store is either whole or absent."""
    with replacing(path) as scratch, closing(sqlite3.connect(scratch, isolation_level=None)) as connection:
        connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")


def require_ours(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise BadInput(f"{path} is not an edgepest store. Name another folder.")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise BadInput(f"{path} is in format {version}, from a newer edgepest. Upgrade.")


def to_row(reading: CameraReading) -> dict[str, Any]:
    row = reading.to_dict()
    return row | {
        key: json.dumps(row[key], separators=(",", ":")) for key in _AS_JSON if row[key] is not None
    }


def from_row(values: Sequence[Any]) -> CameraReading:
    row = dict(zip(COLUMNS, values, strict=True))
    row.update(probabilities=json.loads(row["probabilities"]), clock_trusted=bool(row["clock_trusted"]))
    row.update({key: row[key] and [*map(tuple, json.loads(row[key]))] for key in ("insects", "areas")})
    row.update(evidence=row["evidence"] if pictures.is_ours(row["evidence"] or "") else None)
    return CameraReading(**row)
