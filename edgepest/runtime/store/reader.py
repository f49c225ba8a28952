"""Read a store, while a monitor may be writing to it."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.reading import CameraReading
from edgepest.runtime.clock import iso
from edgepest.runtime.store import schema


@dataclass(frozen=True)
class Selection:
    since: datetime | None = None
    until: datetime | None = None
    cameras: Sequence[str] = ()

    def where(self) -> tuple[str, list[str]]:
        terms, values = ["1"], []
        for comparison, moment in ((">=", self.since), ("<", self.until)):
            if moment:
                terms.append(f"clock_trusted IN (0, 1) AND time {comparison} ?")  # which the index can answer
                values.append(iso(moment))
        if self.cameras:
            terms.append(f"camera IN ({', '.join('?' * len(self.cameras))})")
        return " AND ".join(terms), [*values, *self.cameras]


def database_in(store: Path) -> Path:
    path = store if store.is_file() else store / schema.FILE
    if not path.is_file():
        raise BadInput(f"There is no store at {store}. Give the folder that `monitor --store` wrote to.")
    return path


@contextmanager
def opened(store: Path) -> Iterator[sqlite3.Connection]:
    """`store` is the folder or its file."""
    path = database_in(store)
    # Even a reader makes files beside the database, unless it is told that nobody is writing.
    at_rest = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable={int(at_rest)}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            schema.require_ours(connection, path)
            yield connection
    except sqlite3.DatabaseError as error:
        raise BadInput(f"The store {path} cannot be used: {error}. Check the file and its disk.") from None


def facts(connection: sqlite3.Connection, kind: str) -> dict[str, str]:
    return dict(connection.execute("SELECT name, value FROM facts WHERE kind = ?", (kind,)))


def last_sequence(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(max(sequence), 0) FROM readings").fetchone()[0])


def require_cameras(store: Path, cameras: Sequence[str]) -> None:
    with opened(store) as connection:
        for camera in cameras:
            if not connection.execute("SELECT 1 FROM readings WHERE camera = ?", (camera,)).fetchone():
                known = ", ".join(
                    name for (name,) in connection.execute("SELECT DISTINCT camera FROM readings")
                )
                raise BadInput(f"{store} has no camera '{camera}'. Its cameras are: {known or 'none yet'}.")


def stored_readings(store: Path, selection: Selection | None = None) -> Iterator[CameraReading]:
    """In the order stored. `evidence` is null once the picture has been deleted."""
    where, values = (selection or Selection()).where()
    folder = database_in(store).parent
    with opened(store) as connection:
        query = f"SELECT {schema.build_select_list(connection)} FROM readings WHERE {where} ORDER BY sequence"
        for reading in map(schema.from_row, connection.execute(query, values)):
            gone = reading.evidence and not (folder / reading.evidence).exists()
            yield replace(reading, evidence=None) if gone else reading
