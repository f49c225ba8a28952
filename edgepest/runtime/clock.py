"""The time, and whether to believe it."""

import ctypes
import sys
import time
import uuid
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache
from pathlib import Path

_TIME_ERROR = 5
_TIMEX_BYTES = 512  # more than `struct timex` on any Linux; all zeros makes the call a read
_JUMP_S = 2.0
_FIRST_YEAR = 2026
"""A clock that says it is earlier has lost its battery, whatever the config claims."""


def iso(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).isoformat(timespec="milliseconds")


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def is_trusted() -> bool:
    """Whether the kernel says that NTP, GPS or the like has set the clock. Only Linux is asked."""
    if sys.platform != "linux":
        return False
    return _libc().adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES)) not in (-1, _TIME_ERROR)


@dataclass(frozen=True)
class Moment:
    wall: datetime
    trusted: bool
    monotonic_s: float
    """Since the boot, sleep included."""


class Clock:
    def __init__(self, always_trusted: bool = False) -> None:
        boot = Path("/proc/sys/kernel/random/boot_id")
        self.boot_id = (boot.read_text() if boot.exists() else str(uuid.uuid4())).replace("-", "")[:16]
        self._always_trusted = always_trusted
        self._trusted_offset_s: float | None = None

    def read(self) -> tuple[float, float, bool]:
        """The system's own word: Unix time, time since boot, and whether it is synchronised."""
        return (
            time.time(),
            time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)),
            is_trusted(),
        )

    def now(self) -> Moment:
        """The kernel takes back its word after nine hours offline. A clock that has not jumped keeps it."""
        unix_s, monotonic_s, synchronised = self.read()
        wall, offset_s = datetime.fromtimestamp(unix_s, timezone.utc), unix_s - monotonic_s
        unmoved = self._trusted_offset_s is not None and abs(offset_s - self._trusted_offset_s) < _JUMP_S
        trusted = (self._always_trusted or synchronised or unmoved) and wall.year >= _FIRST_YEAR
        self._trusted_offset_s = offset_s if trusted else None
        return Moment(wall, trusted, monotonic_s)
