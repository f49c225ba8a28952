"""People's grades for stored pictures. They stand beside the model's, and outlast the quota."""

import csv
import hashlib
import io
import sqlite3
import zipfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import astuple, dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

from edgepest.core.disk import replacing
from edgepest.core.errors import BadInput
from edgepest.core.reading import CameraReading
from edgepest.core.text import as_cell
from edgepest.runtime.clock import iso
from edgepest.runtime.store import pictures, schema
from edgepest.runtime.store.reader import database_in, opened

_FOLDER = "reviewed"
_PUT = """INSERT INTO reviews VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
    label = excluded.label, time = excluded.time WHERE excluded.time >= time OR NOT ?"""


@dataclass(frozen=True)
class Review:
    id: str
    """The reading's."""
    label: str
    time: str
    model_label: str | None
    series: str
    family: str
    """The same for one camera's pictures of one day."""

    @classmethod
    def of(cls, reading: CameraReading, label: str) -> "Review":
        family = hashlib.sha256(repr((reading.box, reading.camera, reading.time[:10])).encode()).hexdigest()[
            :12
        ]
        return cls(reading.id, label, iso(datetime.now()), reading.label, reading.series, f"day-{family}")

    def picture_in(self, store: Path) -> Path:
        return (
            database_in(store).parent / _FOLDER / f"{hashlib.sha256(self.id.encode()).hexdigest()[:24]}.jpg"
        )


def with_id(connection: sqlite3.Connection, reading_id: str) -> CameraReading | None:
    query = f"SELECT {schema.build_select_list(connection)} FROM readings WHERE id = ?"
    row = connection.execute(query, (reading_id,)).fetchone()
    return schema.from_row(row) if row else None


def waiting(connection: sqlite3.Connection, skipped: int, most: int) -> list[CameraReading]:
    """The least certain first."""
    query = f"""SELECT {schema.build_select_list(connection)}
        FROM readings INDEXED BY to_review WHERE {schema.TO_REVIEW}
        AND id NOT IN (SELECT id FROM reviews) ORDER BY confidence LIMIT ? OFFSET ?"""
    return [*map(schema.from_row, connection.execute(query, (most, skipped)))]


def reviews_in(connection: sqlite3.Connection) -> list[Review]:
    """The newest first."""
    return [Review(*row) for row in connection.execute("SELECT * FROM reviews ORDER BY time DESC")]


def record(store: Path, reviewed: Iterable[tuple[Review, Path]], only_newer: bool = False) -> None:
    """Each with its picture, of which the store keeps a copy."""
    with closing(sqlite3.connect(database_in(store), timeout=10)) as connection:
        for review, source in reviewed:
            if not (kept := review.picture_in(store)).exists():
                kept.parent.mkdir(exist_ok=True)
                with replacing(kept) as scratch:
                    scratch.write_bytes(source.read_bytes())
            with connection:
                connection.execute(_PUT, (*astuple(review), only_newer))


def correct(store: Path, reading: CameraReading, label: str) -> None:
    review = Review.of(reading, label)
    source = pictures.plain(database_in(store).parent, reading.evidence or "gone")
    if not (source.is_file() or review.picture_in(store).exists()):
        raise BadInput("This picture has been deleted to make room. Review another.")
    record(store, [(review, source)])


def write_data_set(store: Path, series: str | None, out: IO[bytes]) -> int:
    """A zip file of pictures and `labels.csv`. Returns how many."""
    with opened(store) as connection:
        reviews = reviews_in(connection)
    if not (names := sorted({review.series for review in reviews})):
        raise BadInput(f"{store} has no reviewed pictures. Review some on its page.")
    if series not in names and (series or len(names) > 1):
        raise BadInput(f"Name the model whose pictures you want, with --series: {', '.join(names)}.")
    chosen, text = [review for review in reviews if review.series == (series or names[0])], io.StringIO()
    table = csv.writer(text)
    table.writerow(["path", "label", "group", "model's answer"])
    with zipfile.ZipFile(out, "w") as archive:
        for review in chosen:
            archive.write(path := review.picture_in(store), path.name)
            table.writerow(map(as_cell, (path.name, review.label, review.family, review.model_label)))
        archive.writestr("labels.csv", text.getvalue().encode("utf-8-sig"))
    return len(chosen)
