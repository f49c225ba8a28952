"""The result of measuring a device config's cameras."""

from dataclasses import dataclass
from typing import Any

from edgepest.bench.camera_cost import CameraCost, ModelLatency
from edgepest.bench.capacity import Capacity
from edgepest.bench.device_limits import DeviceLimits
from edgepest.bench.suite import hardware


def _model_to_dict(model: ModelLatency) -> dict[str, Any]:
    latency, target = model.latency, model.latency.target
    return {
        "model_id": model.model_id,
        "backend": model.backend,
        "precision": model.precision,
        "tiles": model.tile_count,
        "p50_ms": latency.input_p50_ms,
        "end_to_end_p50_ms": latency.frame_p50_ms,
        "target_ms": target and target.limit_ms,
        "target_scope": target and target.scope,
        "passed": latency.is_within_target,
    }


def _camera_to_dict(cost: CameraCost) -> dict[str, Any]:
    return {
        "camera": cost.name,
        "frame_width": cost.frame_size.width,
        "frame_height": cost.frame_size.height,
        "interval_s": cost.interval_s and round(cost.interval_s, 6),
        "source_too_slow": cost.is_source_too_slow,
        "receive_cores": round(cost.receive_cores, 4),
        "decode_ms": round(cost.decode_ms, 3),
        "processing_ms": round(cost.processing_ms, 3),
        "model_ms": round(cost.model_ms, 3),
        "total_ms": round(cost.total_ms, 3),
        "memory_mb": round(cost.memory_mb, 1),
        "refused_as": cost.refused_status,
        "models": [_model_to_dict(model) for model in cost.models],
    }


@dataclass(frozen=True)
class DeviceResult:
    cameras: list[CameraCost]
    """Their `models` hold the latency with all cameras running, as a monitor would report it."""
    errors: dict[str, str]
    """By camera name, why it could not be measured."""
    limits: DeviceLimits
    capacity: Capacity | None

    @property
    def scheduled_camera_count(self) -> int:
        """The number of measured cameras that have an interval."""
        return sum(1 for cost in self.cameras if cost.interval_s)

    @property
    def is_overloaded(self) -> bool:
        return self.capacity is not None and self.capacity.camera_count < self.scheduled_camera_count

    @property
    def has_missed_target(self) -> bool:
        return any(model.latency.is_within_target is False for cost in self.cameras for model in cost.models)

    @property
    def passed(self) -> bool:
        return not (self.errors or self.is_overloaded or self.has_missed_target)

    def to_dict(self) -> dict[str, Any]:
        capacity = self.capacity
        return {
            "passed": self.passed,
            "max_cameras": capacity and capacity.camera_count,
            "max_cameras_within_target": capacity and capacity.camera_count_within_target,
            "resource": capacity and capacity.resource,
            "limited_by": capacity and capacity.limited_by,
            "utilisation": capacity and {key: round(value, 4) for key, value in capacity.utilisation.items()},
            "cores_by_stage": capacity
            and {key: round(value, 4) for key, value in capacity.cores_by_stage.items()},
            "cameras": [_camera_to_dict(cost) for cost in self.cameras],
            "not_measured": self.errors,
            "cores": self.limits.core_count,
            "free_memory_mb": round(self.limits.free_memory_mb),
            "hardware": hardware(),
        }
