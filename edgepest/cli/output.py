"""Results on standard output, as text, tables, JSON lines or CSV."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from edgepest.core.reading import CameraReading, Reading
from edgepest.core.text import as_cell

if TYPE_CHECKING:
    from rich.table import Table

_NO_TEXT = frozenset({int, float, bool, type(None)})
_FILE_NAME = re.compile(r"/([^/]+\.[A-Za-z]{3,4})$")


def harmless(text: str) -> str:
    """Control characters in a file's name must not drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def write_line(text: str) -> None:
    sys.stdout.write(harmless(text) + "\n")
    sys.stdout.flush()


def with_interval(value: float, interval: Sequence[float], form: str = ".1%") -> str:
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})"


def write_json(fields: Mapping[str, Any]) -> None:
    write_line(json.dumps(fields))


def show_table(table: "Table") -> None:
    from rich.console import Console

    width = None if sys.stdout.isatty() else 200
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def show_rows(headings: Iterable[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.table import Table

    table = Table(*map(harmless, headings), box=None)
    for row in rows:
        table.add_row(*map(harmless, row))
    show_table(table)


def save_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """With the mark that makes Excel read UTF-8."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows({key: as_cell(value) for key, value in row.items()} for row in rows)


def describe(reading: Reading) -> str:
    where, repeats, steady = reading.source, "", ""
    if isinstance(reading, CameraReading):
        where = f"{reading.time}{'' if reading.clock_trusted else '?'}  {reading.camera}"
        if (
            reading.position_s is None
            and "://" not in reading.source
            and (photo := _FILE_NAME.search(reading.source))
        ):
            where += f"  {photo[1]}"
        repeats = f", {reading.repeats} times" if reading.repeats > 1 else ""
        steady = f", steady {reading.steady_label}" if reading.steady_label else ""
    if reading.position_s is not None:
        where += f" at {reading.position_s:.2f} s"
    if reading.label is None:
        return f"{where}  no label ({reading.status}{repeats}): {reading.reason}"
    tiles = f"{reading.tiles} tiles, " if reading.tiles > 1 else ""
    answer = f"{reading.label} {reading.confidence:.0%}"
    answer += "" if reading.count is None else f", {reading.count} counted"
    answer += "" if reading.graded_count == reading.count else f", {reading.graded_count} in the fullest area"
    answer += f", uncertain: {reading.reason}" if reading.reason else ""
    return f"{where}  {answer}{steady}  ({tiles}{reading.latency_ms:.1f} ms)"


def write_geojson(records: Iterable[Mapping[str, Any]], out: TextIO) -> int:
    """One collection, written as it comes. A record with no position has no geometry. Returns how many."""
    count = 0
    out.write('{"type": "FeatureCollection", "features": [')
    for count, fields in enumerate(records, 1):
        point = {"type": "Point", "coordinates": [fields["longitude"], fields["latitude"]]}
        feature = {
            "type": "Feature",
            "geometry": None if fields["latitude"] is None else point,
            "properties": fields,
        }
        out.write(f"{',' * (count > 1)}\n{json.dumps(feature)}")
    out.write("\n]}\n")
    return count


class RecordWriter:
    def __init__(self, style: str) -> None:
        self._style = style
        self._headed = False

    def write_record(self, fields: Mapping[str, Any]) -> None:
        if self._style == "json":
            write_json(fields)
            return
        rows = csv.writer(sys.stdout, lineterminator="\r\n")
        if not self._headed:
            rows.writerow(fields)
            self._headed = True
        rows.writerow([one if type(one) in _NO_TEXT else as_cell(one) for one in fields.values()])


class ReadingWriter(RecordWriter):
    def write(self, reading: Reading) -> None:
        if self._style == "text":
            write_line(f"{describe(reading)}  {reading.backend} {reading.precision}")
        else:
            self.write_record(reading.to_dict())
