"""Coverage and latency for each camera and model."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from edgepest.core.latency import LatencySummary, LatencyTarget, parse_stored_target
from edgepest.core.reading import TargetScope
from edgepest.runtime.store import schema
from edgepest.runtime.store.reader import Selection, opened


class _Row(NamedTuple):
    """The columns of `readings` that a summary needs."""

    box: str
    camera: str
    model: str
    status: str
    repeats: int
    time: str
    clock_trusted: int
    tiles: int
    inference_ms: float | None
    latency_ms: float | None
    target_ms: float | None
    target_scope: TargetScope | None
    steady_label: str | None
    lapse_s: float | None


@dataclass(frozen=True)
class CameraSummary:
    box: str
    camera: str
    model: str
    first: str
    last: str
    readings: int
    untrusted_times: int
    coverage: float
    """The fraction of readings that got a label."""
    statuses: dict[str, int]
    steady_label: str | None
    """As of the selection's end, or of now. None once it has lapsed."""
    latency: LatencySummary | None
    target: LatencyTarget | None

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `readings --summary` writes as JSON or CSV."""
        latency, target = self.latency, self.target
        return {
            "box": self.box,
            "camera": self.camera,
            "model": self.model,
            "first": self.first,
            "last": self.last,
            "readings": self.readings,
            "untrusted_times": self.untrusted_times,
            "coverage": self.coverage,
            "statuses": self.statuses,
            "steady_label": self.steady_label,
            "p50_ms": latency and latency.input_p50_ms,
            "p99_ms": latency and latency.input_p99_ms,
            "end_to_end_p50_ms": latency and latency.frame_p50_ms,
            "end_to_end_p99_ms": latency and latency.frame_p99_ms,
            "target_ms": target and target.limit_ms,
            "within_target": latency and latency.is_within_target,
            "target_scope": target and target.scope,
        }


class _SummaryAccumulator:
    """Accumulates the rows of one camera and model, in the order stored."""

    def __init__(self) -> None:
        self._first_time = ""
        self._last_row: _Row
        self._last_graded_row: _Row | None = None
        self._untrusted_count = 0
        self._statuses: Counter[str] = Counter()
        self._input_ms = array("f")
        self._frame_ms = array("f")

    def add_row(self, row: _Row) -> None:
        self._first_time = self._first_time or row.time
        self._last_row = row
        self._statuses[row.status] += row.repeats
        if not row.clock_trusted:
            self._untrusted_count += row.repeats
        if row.inference_ms is not None and row.latency_ms is not None:
            self._last_graded_row = row
            self._input_ms.append(row.inference_ms / max(1, row.tiles))
            self._frame_ms.append(row.latency_ms)

    def build_summary(self, now: datetime) -> CameraSummary:
        last_row, statuses = self._last_row, self._statuses
        age_s = (now - datetime.fromisoformat(last_row.time)).total_seconds()
        is_fresh = last_row.lapse_s is not None and -60 < age_s < last_row.lapse_s
        target_row = self._last_graded_row or last_row
        target = parse_stored_target(target_row.target_ms, target_row.target_scope, target_row.model)
        latency = None
        if self._frame_ms:
            latency = LatencySummary.from_samples(self._input_ms, self._frame_ms, target)
        return CameraSummary(
            box=last_row.box,
            camera=last_row.camera,
            model=last_row.model,
            first=self._first_time,
            last=last_row.time,
            readings=statuses.total(),
            untrusted_times=self._untrusted_count,
            coverage=(statuses["ok"] + statuses["uncertain"]) / statuses.total(),
            statuses=dict(statuses.most_common()),
            steady_label=last_row.steady_label if is_fresh else None,
            latency=latency,
            target=target,
        )


def summarise(store: Path, selection: Selection) -> list[CameraSummary]:
    where, values = selection.where()
    accumulators: dict[tuple[str, str, str], _SummaryAccumulator] = defaultdict(_SummaryAccumulator)
    with opened(store) as connection:
        select_list = schema.build_select_list(connection, _Row._fields)
        query = f"SELECT {select_list} FROM readings WHERE {where} ORDER BY sequence"
        for row in map(_Row._make, connection.execute(query, values)):
            accumulators[row.box, row.camera, row.model].add_row(row)
    now = datetime.now(timezone.utc)
    end_time = min(selection.until or now, now)
    return [accumulators[key].build_summary(end_time) for key in sorted(accumulators)]
