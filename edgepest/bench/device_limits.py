"""The cores and memory that a monitor could use here, within a container's limits."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgepest.core.memory import get_available_bytes
from edgepest.core.parallel import usable_cores

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class DeviceLimits:
    core_count: float
    free_memory_mb: float
    """Beyond what this process holds already."""


def read_device_limits(cgroup_directory: Path = _CGROUP_DIRECTORY) -> DeviceLimits:
    core_count = float(usable_cores())
    with suppress(OSError, ValueError):  # without a quota, the file is absent or starts with "max"
        quota_us, period_us = map(int, (cgroup_directory / "cpu.max").read_text().split())
        core_count = min(core_count, quota_us / period_us)
    return DeviceLimits(core_count, get_available_bytes() / 1e6)
