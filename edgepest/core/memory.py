"""How much memory this process can still take."""

from contextlib import suppress
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def _get_cgroup_headroom_bytes() -> list[int]:
    """Return the unused part of each cgroup v2 limit on this process, as systemd or a container sets it."""
    headroom_bytes = []
    with suppress(OSError):
        group = Path(_CGROUP_MEMBERSHIP.read_text().rpartition("0::/")[2].strip())
        for ancestor in (group, *group.parents):
            with suppress(OSError, ValueError):  # a group without a limit holds "max"
                limit_bytes = int((_CGROUP_ROOT / ancestor / "memory.max").read_text())
                statistics = (_CGROUP_ROOT / ancestor / "memory.stat").read_text().split()
                # The kernel reclaims the page cache before it kills, so only anonymous memory counts.
                headroom_bytes.append(limit_bytes - int(statistics[statistics.index("anon") + 1]))
    return headroom_bytes


def get_available_bytes() -> int:
    """Return the size above which an allocation gets the process killed, with no MemoryError to catch."""
    import psutil  # slow to import, and only very large images need it

    return min([psutil.virtual_memory().available, *_get_cgroup_headroom_bytes()])
