"""Records of TensorRT failures, so that a later start does not repeat a build that cannot succeed."""

import json
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edgepest import __version__
from edgepest.core import disk

_MAX_CRASH_COUNT = 2
"""One attempt that ended with its process may have been a power cut. A second is taken for a crash."""


@dataclass(frozen=True)
class FailureRecord:
    """The last failure of one engine, or of every engine, on one GPU and TensorRT version.

    A record that another CUDA driver or edgepest version wrote is ignored. So is a cache that cannot be
    read or written: the build is then attempted again.
    """

    path: Path
    cuda_version: str

    @property
    def _versions(self) -> list[str]:
        return [self.cuda_version, __version__]

    @property
    def _attempts_path(self) -> Path:
        """Lists the id of each process that began to build or load the engine and has not finished it."""
        return self.path.with_suffix(".attempts")

    def read_reason(self) -> str | None:
        with suppress(OSError):
            if content := disk.read_sealed(self.path):
                record = json.loads(content)
                if record["versions"] == self._versions:
                    return str(record["reason"])
        crash_count = sum(not _is_other_live_process(process_id) for process_id in self._read_attempts())
        if crash_count >= _MAX_CRASH_COUNT:
            return f"the process crashed or was killed during each of {crash_count} attempts"
        return None

    def write_reason(self, reason: str) -> None:
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            disk.write_sealed(self.path, json.dumps({"versions": self._versions, "reason": reason}).encode())

    def clear(self) -> None:
        with suppress(OSError):
            self.path.unlink(missing_ok=True)
        self._clear_attempts()

    @contextmanager
    def track_attempt(self) -> Iterator[None]:
        """Leave this process's id on disk if the process dies inside the block, unless it is told to stop."""
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._attempts_path.open("a") as file:
                file.write(f"{os.getpid()}\n")
        try:
            with _call_before_termination(self._clear_attempts):
                yield
        finally:
            self._clear_attempts()

    def _clear_attempts(self) -> None:
        with suppress(OSError):
            self._attempts_path.unlink(missing_ok=True)

    def _read_attempts(self) -> list[int]:
        try:
            return [int(line) for line in self._attempts_path.read_bytes().split() if line.isdigit()]
        except OSError:
            return []


@contextmanager
def _call_before_termination(cleanup: Callable[[], None]) -> Iterator[None]:
    """Call `cleanup` if SIGTERM or SIGHUP is about to end the process, which would run no `finally` block."""

    def handle_signal(signal_number: int, frame: object) -> None:
        cleanup()
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    stop_signals = (signal.SIGTERM, signal.SIGHUP) if is_main_thread else ()
    unhandled_signals = [number for number in stop_signals if signal.getsignal(number) is signal.SIG_DFL]
    for number in unhandled_signals:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number in unhandled_signals:
            signal.signal(number, signal.SIG_DFL)


def _is_other_live_process(process_id: int) -> bool:
    """In a container, each restart of a service has the same process id."""
    import psutil  # slow to import, and needed only after an attempt that did not finish

    return process_id != os.getpid() and psutil.pid_exists(process_id)
