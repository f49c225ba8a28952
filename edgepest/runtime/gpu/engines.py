"""Engines on disk. One fits a single graph, GPU and TensorRT release, so all three are in its name."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edgepest.core import disk
from edgepest.core.progress import Progress
from edgepest.runtime.gpu import device, library
from edgepest.runtime.gpu.builder import BATCHES, build_plan
from edgepest.runtime.gpu.device import CudaError, Gpu
from edgepest.runtime.gpu.failures import FailureRecord
from edgepest.runtime.gpu.library import TensorRtError

log = logging.getLogger(__name__)


def _find_target_gpu() -> Gpu | None:
    """Ask CUDA for a device first: with no driver, standard TensorRT crashes rather than fails."""
    try:
        return device.find_gpu()
    except CudaError:
        if not library.load().is_rtx:  # which alone builds without a GPU
            raise
        return None


def _get_engine_directory(gpu: Gpu | None) -> Path:
    card = f"{gpu.name} sm{gpu.capability}" if gpu else "any GPU"
    return disk.cache_folder("engines") / re.sub(r"[^\w.]+", "-", f"{card} {library.load()}").lower()


def get_platform_failure() -> FailureRecord:
    """Return the record that says that this TensorRT runs no engine at all on this GPU."""
    gpu = device.find_gpu()
    return FailureRecord(_get_engine_directory(gpu) / "platform.failed", gpu.cuda_version)


@dataclass(frozen=True)
class EngineFile:
    graph: Path
    precision: str
    path: Path
    timings: Path
    failure: FailureRecord

    @classmethod
    def of(cls, graph: Path, precision: str, graph_sha256: str | None = None) -> "EngineFile":
        """Pass `graph_sha256` if it is known, to avoid reading the graph."""
        gpu = _find_target_gpu()
        directory = _get_engine_directory(gpu)
        digest = graph_sha256 or disk.sha256(graph)
        path = directory / f"{digest[:16]}-{precision}-batch{'-'.join(map(str, BATCHES))}.engine"
        failure = FailureRecord(path.with_suffix(".failed"), gpu.cuda_version if gpu else "")
        return cls(graph, precision, path, directory / "timings.cache", failure)

    @property
    def _new_marker(self) -> Path:
        return self.path.with_suffix(".new")

    @property
    def is_new(self) -> bool:
        """Whether it was built and has never loaded. Building such an engine again would not help."""
        return self._new_marker.exists()

    def mark_loaded(self) -> None:
        self.failure.clear()
        with suppress(OSError):
            self._new_marker.unlink(missing_ok=True)

    def cached(self) -> bytes | None:
        """None if it was never built, or is cut off or corrupt."""
        return disk.read_cached(self.path)

    @contextmanager
    def track_failure(self) -> Iterator[None]:
        """Record a crash in the block, or a TensorRT error that is not transient."""
        try:
            with self.failure.track_attempt():
                yield
        except TensorRtError as error:
            if not error.is_transient:
                self.failure.write_reason(str(error))
            raise

    def build(self, progress: Progress, weak: bool = False) -> bytes:
        typing = "weakly" if weak else "strongly"
        log.info("Building the %s engine with %s, %s typed.", self.precision, library.load(), typing)
        with self.track_failure():
            plan = build_plan(library.load(), self.graph, self.precision, self.timings, progress, weak)
        self.failure.clear()
        try:
            disk.write_cached(self.path, plan)
            self._new_marker.touch()
        except OSError as error:
            log.warning("The engine was not saved to %s (%s). The next start builds it.", self.path, error)
        return plan
