"""The CPU time and memory of this process and of the child processes that a camera starts."""

import time
from contextlib import suppress

import psutil


class ProcessUsage:
    """Covers this process, and the children that `track_new_children` has found."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._earlier_children = set(self._process.children(recursive=True))
        self._cpu_s_by_child: dict[psutil.Process, float] = {}

    def track_new_children(self) -> None:
        """Include children started since construction. It scans all processes, so keep it out of timings."""
        for child in set(self._process.children(recursive=True)) - self._earlier_children:
            self._cpu_s_by_child.setdefault(child, 0.0)

    def read_cpu_s(self) -> float:
        """Return the user and system time so far. A child that has exited keeps its last value."""
        for child in self._cpu_s_by_child:
            with suppress(psutil.Error):
                times = child.cpu_times()
                self._cpu_s_by_child[child] = times.user + times.system
        return time.process_time() + sum(self._cpu_s_by_child.values())

    def read_memory_mb(self) -> float:
        """Return the resident memory."""
        resident_bytes = self._process.memory_info().rss
        for child in self._cpu_s_by_child:
            with suppress(psutil.Error):
                resident_bytes += child.memory_info().rss
        return float(resident_bytes / 1e6)
