"""A field's week, in the figures of the scouting report."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from edgepest.core.errors import BadInput
from edgepest.core.reading import CameraReading
from edgepest.fleet import need
from edgepest.fleet.config import Threshold
from edgepest.fleet.need import Block, Plant
from edgepest.runtime.store.series import (
    Series,
    Stretch,
    all_series,
    as_it_was,
    began_before,
    day_edges,
    last_pictured,
    stretches,
)

DAYS, _WORST = 7, 4


def _chosen(series: Sequence[Series], field: str | None) -> list[Series]:
    names = sorted(set(map(need.field_of, series)))
    if field is None and len(current := {need.field_of(one) for one in series if not one.retired}) == 1:
        field = current.pop()
    if not names:
        raise BadInput("The store holds no readings yet. Run the monitor first.")
    if field not in names and (field is not None or len(names) > 1):
        raise BadInput(f"Name a field with --field: {', '.join(repr(name) for name in names)}.")
    return [one for one in series if field in (None, need.field_of(one))]


def _grade(series: Series, stretch: Stretch) -> tuple[Series, str, float | None]:
    return series, str(stretch.label), round(stretch.count) if series.latest.task == "count" else None


@dataclass(frozen=True)
class Week:
    """A plant's grade is its commonest steady grade on the last day that it had one."""

    edges: list[datetime]
    threshold: Threshold | None
    series: list[Series]
    by_day: dict[int, list[Stretch]]
    """By each series' key."""
    whole: Block
    days: list[Block]
    worst: list[tuple[Plant, CameraReading | None]]

    @classmethod
    def of(
        cls,
        connection: sqlite3.Connection,
        field: str | None,
        ending: date | None,
        threshold: Threshold | None,
    ) -> "Week":
        series = _chosen(all_series(connection), field)
        newest = min(max(one.latest.unix_s for one in series), datetime.now().timestamp())
        edges, name = day_edges(ending or date.fromtimestamp(newest), DAYS), need.field_of(series[0])
        by_day = {one.key: stretches(connection, one, edges) for one in series}
        past = {
            (one.key, day.start): as_it_was(connection, one, day) for one in series for day in by_day[one.key]
        }
        need.require_applies(threshold, [(one.latest.task, one.labels) for one in (*series, *past.values())])
        begun = [one for one in series if began_before(connection, one, edges[-1])]
        series = [
            one for one in begun if not one.retired or one.latest.unix_s >= edges[-1].timestamp()
        ] or begun

        def block(days: slice, among: list[Series]) -> Block:
            seen = ((one, [day for day in by_day[one.key][days] if day.label]) for one in among)
            grades = (_grade(past[one.key, own[-1].start], own[-1]) for one, own in seen if own)
            return Block(name, None, need.cameras_in(among), need.plants(grades, threshold))

        days = [block(slice(day, day + 1), begun) for day in range(DAYS)]
        whole, worst = block(slice(DAYS), series), []
        for plant in (plant for plant in whole.plants[:_WORST] if plant.over or plant.need[1]):
            pictured = last_pictured(connection, plant.series, edges[-1], labelled=True)
            worst.append((plant, pictured if pictured and pictured.unix_s >= edges[0].timestamp() else None))
        return cls(edges, threshold, series, by_day, whole, days, worst)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for plant in self.whole.plants for label in plant.series.labels))

    @property
    def coverage(self) -> float:
        """The share of cameras' days that had a steady grade."""
        seen = {(one.camera, day.start) for one in self.series for day in self.by_day[one.key] if day.label}
        return len(seen) / max(1, DAYS * self.whole.cameras)

    @property
    def plots(self) -> list[Block]:
        def plot_of(series: Series) -> str:
            return series.latest.plot or ""

        found = (
            Block(
                self.whole.field,
                plot,
                need.cameras_in(one for one in self.series if plot_of(one) == plot),
                [plant for plant in self.whole.plants if plot_of(plant.series) == plot],
            )
            for plot in sorted(set(map(plot_of, self.series)))
        )
        return sorted(found, key=lambda block: block.need, reverse=True)

    def rows(self) -> list[dict[str, Any]]:
        """One for each camera, seen or not."""
        judged = {plant.series.camera: plant for plant in self.whole.plants}
        rows = {}
        for one in self.series:
            plant = judged.get(one.camera)
            days = [day for day in self.by_day[(plant.series if plant else one).key] if day.label]
            rows[one.camera] = {
                **{
                    key: getattr(one.latest, key)
                    for key in ("field", "plot", "box", "camera", "latitude", "longitude")
                },
                "grade": plant and plant.label,
                "count": plant and plant.count,
                "over_threshold": plant and plant.over,
                "days_seen": len(days),
                "last_seen": days[-1].start.date().isoformat() if days else None,
            }
        return list(rows.values())
