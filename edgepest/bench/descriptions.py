"""Bench results in words, for the terminal and the HTML page."""

from edgepest.bench.camera_cost import CameraCost, ModelLatency
from edgepest.bench.capacity import MAX_UTILISATION, Capacity
from edgepest.bench.device_result import DeviceResult
from edgepest.bench.suite import Result
from edgepest.core.manifest import Manifest

VERDICTS = {None: "", True: "pass", False: "FAIL"}
_PURPOSES = {
    "field": "",
    "demo": ": the demo model, trained on drawn leaves",
    "timing": ": random weights, for timing only",
}
_STAGES = {
    "receive": "receiving streams",
    "decode": "decoding",
    "processing": "checks and resizing",
    "model": "the model",
    "memory": "memory",
}


def format_ms(duration_ms: float) -> str:
    decimal_count = 2 if duration_ms < 10 else 1 if duration_ms < 100 else 0
    return f"{duration_ms:.{decimal_count}f}"


def _count_noun(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_model(manifest: Manifest) -> str:
    return f"{manifest.model_id} at {manifest.framing.input_size}{_PURPOSES[manifest.purpose]}"


def describe_details(result: Result) -> str:
    """Return the GPU's own time and the sustained run's metrics, or nothing if the row has neither."""
    parts, timing = [], result.timing
    if timing.device_p50_ms:
        parts.append(f"{timing.device_p50_ms:.2f} ms on the {result.variant.device_name()} itself")
    if run := timing.sustained:
        parts.append(f"sustained, a frame went from {run.first_p50_ms:.1f} to {run.last_p50_ms:.1f} ms")
        if run.start_temperature_c and run.peak_temperature_c:
            parts.append(f"{run.start_temperature_c:.0f} to {run.peak_temperature_c:.0f} °C")
        if run.power_mode:
            parts.append(f"power mode {run.power_mode}")
        if run.power_w:
            parts.append(f"{run.power_w:.1f} W, {run.millijoules_per_reading:.0f} mJ a reading")
    return "; ".join(parts)


def describe_best_result(best: Result) -> list[str]:
    timing = best.timing
    frame_line = (
        f"A {timing.frame_size} frame of {_count_noun(timing.tiles, 'model input')} "
        f"takes {format_ms(timing.end_to_end_p50_ms)} ms"
    )
    if best.target and best.target.scope == "frame":
        frame_line += f": {VERDICTS[best.passed]} against {best.target}"
    input_line = f"One model input takes {format_ms(timing.p50_ms)} ms"
    if best.paper_target:
        input_line += f": {'within' if best.is_within_paper_target else 'over'} {best.paper_target}"
    verdict = VERDICTS[best.passed] or "no target"
    return [f"Best: {best.variant}, {verdict}.", f"{frame_line}.", f"{input_line}."]


def describe_camera(cost: CameraCost) -> str:
    if cost.interval_s:
        rate = f"every {cost.interval_s:.3g} s" if cost.interval_s < 100 else f"every {cost.interval_s:.0f} s"
    else:
        rate = f"a watched directory, up to {60_000 / cost.total_ms:.0f} images a minute"
    text = f"{cost.name}: {cost.frame_size}, {rate}."
    if cost.is_source_too_slow:
        text += f" The camera itself is slower: it gave a frame only every {cost.frame_period_s:.2f} s."
    if cost.refused_status:
        text += f" It gave {cost.refused_status} frames, so synthetic ones of that size were graded instead."
    return text


def describe_model_latency(model: ModelLatency) -> str:
    inputs = _count_noun(model.tile_count, "model input")
    return f"{model.model_id} on {model.backend} {model.precision}, {inputs}: {model.latency.describe()}."


def _describe_limit(capacity: Capacity) -> str:
    stage = _STAGES[capacity.limited_by]
    if capacity.resource == "interval":
        ratio = capacity.utilisation["interval"]
        return f"One frame takes {ratio:.1f} times its interval, and its slowest stage is {stage}."
    if capacity.resource == "cpu":
        return f"The limit is CPU time, and its largest use is {stage}."
    return f"The limit is {stage}."


def _describe_capacity(result: DeviceResult, capacity: Capacity) -> list[str]:
    utilisation, measured_count = capacity.utilisation, result.scheduled_camera_count
    stages = ", ".join(f"{_STAGES[stage]} {cores:.2f}" for stage, cores in capacity.cores_by_stage.items())
    lines = [
        f"This device carries {_count_noun(capacity.camera_count, 'camera')} like the {measured_count} "
        f"measured, with {1 - MAX_UTILISATION:.0%} to spare. {_describe_limit(capacity)}",
        f"The measured load keeps the model busy for {utilisation['model']:.0%} of the time, and takes "
        f"{utilisation['memory']:.1%} of the free memory and {utilisation['cpu']:.0%} of the CPU "
        f"(in cores, of {result.limits.core_count:g}: {stages}).",
    ]
    if capacity.camera_count_within_target is not None:
        within_target = _count_noun(capacity.camera_count_within_target, "camera")
        lines.append(f"If all are due at the same moment, the frame target allows {within_target}.")
    return lines


def describe_device_result(result: DeviceResult) -> list[str]:
    """Return the cameras that were not measured, the capacity, and the verdict."""
    lines = [f"NOT MEASURED: {name}: {reason}." for name, reason in result.errors.items()]
    if result.capacity:
        lines += _describe_capacity(result, result.capacity)
    if result.scheduled_camera_count < len(result.cameras):
        lines.append("A watched directory has no interval, so it is not part of a camera count.")
    failures = []
    if result.errors:
        failures.append(f"{_count_noun(len(result.errors), 'camera')} could not be measured")
    if result.is_overloaded:
        failures.append("the config has more cameras than the device carries")
    if result.has_missed_target:
        failures.append("a latency target is missed")
    return [*lines, f"FAIL: {'; '.join(failures)}." if failures else "This config passes."]
