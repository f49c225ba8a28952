"""Bench results as the sections and charts of a latency page."""

from collections.abc import Sequence

from edgepest.bench import descriptions
from edgepest.bench.camera_cost import CameraCost
from edgepest.bench.device_result import DeviceResult
from edgepest.bench.suite import Result, choose_best_result
from edgepest.core.latency import LatencySummary, LatencyTarget
from edgepest.core.reading import TargetScope
from edgepest.web.latency_page import Bar, Chart, Section


def _build_latency_bar(
    label: str, latency: LatencySummary, scope: TargetScope, target: LatencyTarget | None
) -> Bar:
    """`target` is drawn only if it applies to `scope`."""
    if scope == "frame":
        p50_ms, p99_ms = latency.frame_p50_ms, latency.frame_p99_ms
    else:
        p50_ms, p99_ms = latency.input_p50_ms, latency.input_p99_ms
    if target is None or target.scope != scope:
        return Bar(label, [p50_ms], p99_ms)
    is_within_target = target.is_met(input_ms=latency.input_p50_ms, frame_ms=latency.frame_p50_ms)
    return Bar(label, [p50_ms], p99_ms, target.limit_ms, str(target), is_within_target)


def build_model_section(results: Sequence[Result]) -> Section:
    best = choose_best_result(results)
    frame_bars = [_build_latency_bar(str(r.variant), r.latency, "frame", r.target) for r in results]
    input_bars = [_build_latency_bar(str(r.variant), r.latency, "input", r.paper_target) for r in results]
    return Section(
        descriptions.describe_model(best.folder.manifest),
        descriptions.describe_best_result(best),
        [
            Chart(f"A {best.timing.frame_size} frame, p50", frame_bars),
            Chart("One model input, p50", input_bars),
        ],
    )


def _build_stage_bar(cost: CameraCost) -> Bar:
    return Bar(descriptions.describe_camera(cost), [cost.decode_ms, cost.processing_ms, cost.model_ms])


def build_device_section(title: str, result: DeviceResult) -> Section:
    frame_bars, input_bars = [], []
    for cost in result.cameras:
        for model in cost.models:
            label = f"{cost.name}, {model.model_id} on {model.backend} {model.precision}"
            frame_bars.append(_build_latency_bar(label, model.latency, "frame", model.latency.target))
            input_bars.append(_build_latency_bar(label, model.latency, "input", model.latency.target))
    stage_bars = [_build_stage_bar(cost) for cost in result.cameras]
    charts = [
        Chart("From a decoded frame to its reading, p50", frame_bars),
        Chart("One model input, p50", input_bars),
        Chart(
            "A frame by stage, for each camera alone",
            stage_bars,
            ["decoding", "checks and resizing", "model"],
        ),
    ]
    return Section(title, descriptions.describe_device_result(result), charts)
