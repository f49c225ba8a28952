"""From what cameras cost to how many of them a device carries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Literal

from edgepest.bench.camera_cost import CameraCost
from edgepest.bench.device_limits import DeviceLimits

MAX_UTILISATION = 0.8
"""The rest is left for the store, the page, and frames that cost more than those measured."""

Resource = Literal["cpu", "model", "memory", "interval"]
Stage = Literal["receive", "decode", "processing", "model"]


@dataclass(frozen=True)
class Capacity:
    camera_count: int
    """How many cameras keep to their interval, in the same mix as those measured."""
    resource: Resource
    """What runs out first. With `interval`, one camera's frame takes longer than its interval."""
    limited_by: Stage | Literal["memory"]
    """The stage that uses the most of `resource`."""
    utilisation: dict[Resource, float]
    """The fraction of each resource that the measured cameras use together."""
    cores_by_stage: dict[Stage, float]
    camera_count_within_target: int | None
    """How many can be due at the same moment and still meet a frame target. None without one."""


def _sum_cores_by_stage(cameras: Sequence[tuple[CameraCost, float]]) -> dict[Stage, float]:
    return {
        "receive": sum(cost.receive_cores for cost, _ in cameras),
        "decode": sum(cost.decode_cpu_ms / interval_ms for cost, interval_ms in cameras),
        "processing": sum(cost.processing_cpu_ms / interval_ms for cost, interval_ms in cameras),
        "model": sum(cost.model_cpu_ms / interval_ms for cost, interval_ms in cameras),
    }


def _find_slowest_stage(cost: CameraCost) -> Stage:
    ms_by_stage: dict[Stage, float] = {
        "decode": cost.decode_ms,
        "processing": cost.processing_ms,
        "model": cost.model_ms,
    }
    return max(ms_by_stage, key=ms_by_stage.__getitem__)


def _count_within_target(costs: Sequence[CameraCost]) -> int | None:
    """A frame may wait for the model time of every other camera that is due with it."""
    slack_ms = [
        model.latency.target.limit_ms - model.latency.frame_p50_ms
        for cost in costs
        for model in cost.models
        if model.latency.target and model.latency.target.scope == "frame"
    ]
    if not slack_ms:
        return None
    return max(0, 1 + math.floor(min(slack_ms) / mean(cost.model_ms for cost in costs)))


def estimate_capacity(costs: Sequence[CameraCost], limits: DeviceLimits) -> Capacity | None:
    """Return None if no camera has an interval."""
    cameras = [(cost, 1000 * cost.interval_s) for cost in costs if cost.interval_s]
    if not cameras:
        return None
    cores_by_stage = _sum_cores_by_stage(cameras)
    utilisation: dict[Resource, float] = {
        "cpu": sum(cores_by_stage.values()) / limits.core_count,
        # One call takes the GPU or every core, so calls are counted as serial even for different models.
        "model": sum(cost.model_ms / interval_ms for cost, interval_ms in cameras),
        "memory": sum(cost.memory_mb for cost, _ in cameras) / max(1.0, limits.free_memory_mb),
    }
    resource = max(utilisation, key=utilisation.__getitem__)
    camera_count = math.floor(round(len(cameras) * MAX_UTILISATION / utilisation[resource], 6))
    limited_by: Stage | Literal["memory"]
    if resource == "cpu":
        limited_by = max(cores_by_stage, key=cores_by_stage.__getitem__)
    else:
        limited_by = "model" if resource == "model" else "memory"

    # A camera's own stages run one after another, so spare cores cannot shorten them.
    slowest_cost, interval_ms = max(cameras, key=lambda camera: camera[0].total_ms / camera[1])
    utilisation["interval"] = slowest_cost.total_ms / interval_ms
    if utilisation["interval"] > 1:
        camera_count, resource, limited_by = 0, "interval", _find_slowest_stage(slowest_cost)

    count_within_target = _count_within_target([cost for cost, _ in cameras])
    if count_within_target is not None:
        count_within_target = min(count_within_target, camera_count)
    return Capacity(camera_count, resource, limited_by, utilisation, cores_by_stage, count_within_target)
