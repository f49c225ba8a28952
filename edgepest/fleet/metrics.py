"""A store's present state, for Prometheus. Labels are the configured names, so they are bounded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgepest.core.latency import LatencySummary, get_reading_target
from edgepest.fleet.visits import Presence, silence
from edgepest.runtime.store.series import Series

_OF_A_SERIES = {
    "camera_up": "1 while the camera is giving frames or is outside its hours.",
    "last_reading_timestamp_seconds": "When the latest reading was made.",
    "steady_grade": "The steady grade's place among the labels, from 0. Absent once it lapses.",
    "steady_count": "A counter's steady count. Absent once it lapses.",
    "inference_seconds": "The model's time for one tile of the latest frame.",
    "latency_seconds": "From the latest decoded frame to its reading.",
    "inference_target_seconds": "The paper's time per model input, where it is the target.",
    "latency_target_seconds": "The user's target for latency_seconds, per frame.",
    "within_target": "1 if the latest frame met its latency target.",
    "temperature_celsius": "The box's hottest sensor at the latest reading.",
}


def _values(series: Series, now: datetime) -> dict[str, float | None]:
    latest, steady = series.latest, series.steady(now)
    graded = steady and steady.steady_label in series.labels
    target = get_reading_target(latest)
    target_s_by_scope = {target.scope: target.limit_ms / 1000} if target else {}
    latency = LatencySummary.from_readings([latest])
    return {
        "camera_up": float(not silence(series, now)),
        "last_reading_timestamp_seconds": latest.unix_s,
        "steady_grade": series.labels.index(str(steady.steady_label)) if steady and graded else None,
        "steady_count": steady.steady_count if steady else None,
        "inference_seconds": latest.tile_ms and latest.tile_ms / 1000,
        "latency_seconds": latest.latency_ms and latest.latency_ms / 1000,
        "inference_target_seconds": target_s_by_scope.get("input"),
        "latency_target_seconds": target_s_by_scope.get("frame"),
        "within_target": latency.is_within_target if latency else None,
        "temperature_celsius": latest.temperature_c,
    }


@dataclass(frozen=True)
class Metrics(Collector):
    series: Sequence[Series]
    boxes: Mapping[str, Presence]
    now: datetime
    stored: int
    dropped: int

    def collect(self) -> Iterator[Metric]:
        by_age = sorted(
            self.series, key=lambda one: one.sequence
        )  # a moved camera has a series for each plot
        values = {one.names: _values(one, self.now) for one in by_age}
        for name, meaning in _OF_A_SERIES.items():
            family = GaugeMetricFamily(f"edgepest_{name}", meaning, labels=["box", "camera", "series"])
            for labels, own in values.items():
                if (value := own[name]) is not None:
                    family.add_metric(labels, value)
            yield family
        family = GaugeMetricFamily("edgepest_box_up", "1 while a hub hears from the box.", labels=["box"])
        for box, presence in self.boxes.items():
            family.add_metric([box], not presence.is_silent(self.now))
        yield family
        yield CounterMetricFamily("edgepest_stored_rows", "Rows that the store has taken.", self.stored)
        yield CounterMetricFamily("edgepest_dropped_messages", "Malformed messages at a hub.", self.dropped)

    def text(self) -> bytes:
        return generate_latest(self)
