"""What each camera's model says now, and has said. No query here grows with the number of readings."""

import json
import sqlite3
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import cached_property

from edgepest.core.latency import RECENT_READING_COUNT, LatencySummary, get_reading_target
from edgepest.core.listing import natural_key
from edgepest.core.reading import NOT_WATCHING, CameraReading
from edgepest.runtime.clock import iso
from edgepest.runtime.store import schema
from edgepest.runtime.store.reader import Selection, facts

_CLOCK_SLACK_S = 60
_SEARCHED_ROWS = 20_000
ROSTER = "roster"
Roster = list[tuple[str, str, str, str]]
"""What a box watches now: each camera and series, with its field and plot."""


@dataclass(frozen=True)
class Series:
    """One model's readings of one camera."""

    key: int
    sequence: int
    latest: CameraReading
    graded: CameraReading | None
    """The latest with a label and a steady grade."""
    retired: bool = False
    """Its box no longer has this camera, model or place."""

    @property
    def camera(self) -> tuple[str, str]:
        """With its box, since boxes may share a camera's name."""
        return self.latest.box, self.latest.camera

    @property
    def names(self) -> tuple[str, str, str]:
        return *self.camera, self.latest.series

    @cached_property
    def labels(self) -> list[str]:
        return list((self.graded or self.latest).probabilities)

    def level(self, label: str | None) -> float | None:
        """From 0 for the lowest grade to 1 for the highest. Classes have none."""
        ordered = self.latest.task != "classes" and label in self.labels
        return self.labels.index(str(label)) / max(1, len(self.labels) - 1) if ordered else None

    def steady(self, now: datetime) -> CameraReading | None:
        """`graded`, unless it has lapsed or the camera is down."""
        if not self.graded or self.latest.status in NOT_WATCHING or not self.latest.steady_label:
            return None
        fresh = -_CLOCK_SLACK_S < now.timestamp() - self.graded.unix_s < (self.graded.lapse_s or 0)
        return self.graded if fresh else None


def all_series(connection: sqlite3.Connection, only: int | None = None) -> list[Series]:
    """`only` is a key."""
    select_list = schema.build_select_list(connection)

    def pointed(column: str) -> dict[int, tuple[int, CameraReading]]:
        query = f"SELECT key, sequence, {select_list} FROM series JOIN readings ON sequence = {column}"
        rows = connection.execute(f"{query} WHERE key = coalesce(?, key)", (only and min(only, 2**62),))
        return {key: (sequence, schema.from_row(row)) for key, sequence, *row in rows}

    graded = {key: reading for key, (_, reading) in pointed("graded").items()}
    rosters, found = {box: json.loads(text) for box, text in facts(connection, ROSTER).items()}, []
    for key, (sequence, latest) in pointed("latest").items():
        entry = [latest.camera, latest.series, latest.field or "", latest.plot or ""]
        retired = entry not in rosters.get(latest.box, [entry])
        found.append(Series(key, sequence, latest, graded.get(key), retired))
    return sorted(found, key=lambda one: (one.latest.box, natural_key(one.latest.camera), one.latest.series))


def recent(connection: sqlite3.Connection, series: Series, most: int) -> list[CameraReading]:
    """Those that were stored shortly before its latest, oldest first."""
    query = f"""SELECT {schema.build_select_list(connection)} FROM readings WHERE sequence BETWEEN ? AND ?
        AND (box, camera, series) = (?, ?, ?) ORDER BY sequence DESC LIMIT ?"""
    rows = connection.execute(query, (series.sequence - _SEARCHED_ROWS, series.sequence, *series.names, most))
    return sorted(map(schema.from_row, rows), key=lambda reading: reading.time)


def summarise_recent_latency(connection: sqlite3.Connection, series: Series) -> LatencySummary | None:
    """Summarise the recent graded readings of the model, back end and precision that `series` has now."""
    query = """SELECT inference_ms / max(1, tiles), latency_ms FROM readings WHERE sequence BETWEEN ? AND ?
        AND (box, camera, series, model, backend, precision) = (?, ?, ?, ?, ?, ?)
        AND inference_ms IS NOT NULL AND latency_ms IS NOT NULL ORDER BY sequence DESC LIMIT ?"""
    latest = series.latest
    sequence_range = (series.sequence - _SEARCHED_ROWS, series.sequence)
    model_key = (latest.model, latest.backend, latest.precision)
    rows = connection.execute(query, (*sequence_range, *series.names, *model_key, RECENT_READING_COUNT))
    if not (samples := rows.fetchall()):
        return None
    input_ms, frame_ms = zip(*samples, strict=True)
    return LatencySummary.from_samples(input_ms, frame_ms, get_reading_target(latest))


def last_pictured(
    connection: sqlite3.Connection, series: Series, before: datetime | None = None, labelled: bool = False
) -> CameraReading | None:
    query = f"""SELECT {schema.build_select_list(connection)} FROM readings WHERE evidence IS NOT NULL
        AND (box, camera, series) = (?, ?, ?) AND time < ? AND (label IS NOT NULL OR NOT ?)
        ORDER BY time DESC LIMIT 1"""
    row = connection.execute(query, (*series.names, iso(before) if before else "a", labelled)).fetchone()
    return schema.from_row(row) if row else None


@dataclass
class Stretch:
    """A span of time, by the steady grades of its readings."""

    start: datetime
    grades: Counter[str] = field(default_factory=Counter)
    ungraded: int = 0
    """By day, that is."""
    counted: int = 0

    @property
    def label(self) -> str | None:
        return self.grades.most_common(1)[0][0] if self.grades else None

    @property
    def count(self) -> float:
        return self.counted / max(1, self.grades.total())


def stretches(connection: sqlite3.Connection, series: Series, edges: list[datetime]) -> list[Stretch]:
    """One between each two edges, which are taken to ten minutes."""
    query = """SELECT steady_label, sum(readings), sum(resting), sum(counted) FROM slots
        WHERE series = ? AND slot >= ? AND slot < ? GROUP BY steady_label HAVING sum(readings) > 0"""
    slots, found = [iso(edge)[: schema.SLOT_CHARACTERS] for edge in edges], []
    for start, first, after in zip(edges, slots, slots[1:], strict=False):
        found.append(stretch := Stretch(start))
        for label, readings, resting, counted in connection.execute(query, (series.key, first, after)):
            if label:
                stretch.grades[label], stretch.counted = readings, stretch.counted + counted
            else:
                stretch.ungraded = readings - resting
    return found


def as_it_was(connection: sqlite3.Connection, series: Series, day: Stretch) -> Series:
    """With that day's labels and task, if its model has since given way to one without the day's grade."""
    if not day.label or day.label in series.labels:
        return series
    where, values = Selection(day.start, day.start + timedelta(hours=25)).where()
    query = f"""SELECT {schema.build_select_list(connection)} FROM readings WHERE {where}
        AND (box, camera, series) = (?, ?, ?) AND steady_label = ? AND label IS NOT NULL LIMIT 1"""
    if not (row := connection.execute(query, (*values, *series.names, day.label)).fetchone()):
        return series
    then = schema.from_row(row)
    return replace(series, graded=then, latest=replace(series.latest, task=then.task))


def began_before(connection: sqlite3.Connection, series: Series, moment: datetime) -> bool:
    query = "SELECT 1 FROM slots WHERE series = ? AND slot < ? AND readings > 0"
    return bool(connection.execute(query, (series.key, iso(moment)[: schema.SLOT_CHARACTERS])).fetchone())


def day_edges(last: date, days: int) -> list[datetime]:
    """Midnights in this machine's time zone, round that many days."""
    midnight = datetime.combine(last, datetime.min.time())
    return [(midnight + timedelta(days=day)).astimezone() for day in range(1 - days, 2)]


def half_hour_edges(now: datetime, hours: int) -> list[datetime]:
    start = now.replace(minute=now.minute // 30 * 30, second=0, microsecond=0)
    return [(start + timedelta(minutes=30 * step)).astimezone() for step in range(1 - 2 * hours, 2)]
