"""Time a model in every way that this machine can run it."""

import logging
import multiprocessing
import platform
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import psutil

from edgepest.bench.frames import DEFAULT_FRAME_SIZE
from edgepest.bench.timing import EAGER_CPU, EAGER_GPU, Timing, measure
from edgepest.core import machine
from edgepest.core.errors import BackendUnavailable
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Size
from edgepest.core.latency import LatencySummary, LatencyTarget, choose_target, get_paper_target
from edgepest.core.parallel import usable_cores
from edgepest.core.progress import Progress, tracked
from edgepest.runtime.backends import selection
from edgepest.runtime.backends.selection import AUTO
from edgepest.runtime.backends.variants import TENSORRT, VARIANTS, Variant
from edgepest.runtime.gpu.engines import EngineFile

log = logging.getLogger(__name__)


def hardware() -> str:
    memory_gb = psutil.virtual_memory().total / 2**30
    return f"{machine.cpu_name()}, {usable_cores()} cores, {memory_gb:.0f} GB, {platform.machine()}"


def new_process() -> Executor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@dataclass(frozen=True)
class Result:
    folder: ModelFolder
    variant: Variant
    timing: Timing
    target: LatencyTarget | None
    eager_p50_ms: float | None
    """PyTorch's on the same device."""

    @property
    def latency(self) -> LatencySummary:
        timing = self.timing
        return LatencySummary(
            timing.p50_ms, timing.p99_ms, timing.end_to_end_p50_ms, timing.end_to_end_p99_ms, self.target
        )

    @property
    def passed(self) -> bool | None:
        return self.latency.is_within_target

    @property
    def paper_target(self) -> LatencyTarget | None:
        """Shown beside a user's target too, but then it does not decide `passed`."""
        return get_paper_target(self.folder.manifest.architecture)

    @property
    def is_within_paper_target(self) -> bool | None:
        return replace(self.latency, target=self.paper_target).is_within_target

    @property
    def gated(self) -> bool:
        return selection.gate_of(self.folder, self.variant) is not None

    @property
    def speedup(self) -> float | None:
        return round(self.eager_p50_ms / self.timing.p50_ms, 2) if self.eager_p50_ms else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.folder.manifest.architecture,
            "model_id": self.folder.manifest.model_id,
            "purpose": self.folder.manifest.purpose,
            "backend": self.variant.backend,
            "precision": self.variant.precision,
            "device": self.variant.device_name(),
            "gated": self.gated,
            **asdict(self.timing),
            "speedup_over_eager": self.speedup,
            "target_ms": self.target and self.target.limit_ms,
            "target_scope": self.target and self.target.scope,
            "passed": self.passed,
            "paper_target_ms": self.paper_target and self.paper_target.limit_ms,
            "within_paper_target": self.is_within_paper_target,
            "hardware": hardware(),
        }


def choose_best_result(results: Sequence[Result]) -> Result:
    """Return the row that decides a model's verdict: the fastest in its target's scope, gated if any is."""

    def rank_result(result: Result) -> tuple[bool, float]:
        has_frame_target = result.target is not None and result.target.scope == "frame"
        return not result.gated, result.timing.end_to_end_p50_ms if has_frame_target else result.timing.p50_ms

    return min((result for result in results if result.variant in VARIANTS), key=rank_result)


@dataclass(frozen=True)
class Bench:
    backend: str
    precision: str
    target_ms: float | None
    seconds: float
    progress: Progress
    sustain_s: float = 0
    gpu_only: bool = False
    frame_size: Size = DEFAULT_FRAME_SIZE
    failures: list[str] = field(default_factory=list)
    """One for each row that should have been timed and was not."""

    def run_all(self, folders: Sequence[ModelFolder]) -> list[list[Result]]:
        plans = [(folder, self._variants(folder)) for folder in folders]
        if not any(variants for _, variants in plans):
            raise BackendUnavailable("Nothing is left to time. Choose another --backend or --precision.")
        return [self._run(folder, variants) for folder, variants in plans if variants]

    def _variants(self, folder: ModelFolder) -> list[Variant]:
        asked = [v for v in selection.matching(self.backend, self.precision) if v.on_gpu or not self.gpu_only]
        obstacles = {variant: selection.obstacle(folder, variant) for variant in asked}
        # The demo model, which has only INT8, does not stand in the way of the others.
        if all(obstacles.values()) and folder.manifest.purpose != "demo":
            raise selection.cannot_run(folder, asked)
        for reason in dict.fromkeys(filter(None, obstacles.values())):
            skipped = ", ".join(str(variant) for variant in asked if obstacles[variant] == reason)
            log.info("Skipped %s on %s: %s.", folder.path.name, skipped, reason)
        return [variant for variant in asked if not obstacles[variant]]

    def _time(self, folder: ModelFolder, variant: Variant) -> Timing:
        if variant.backend == TENSORRT:  # here, so that the build shows progress and is not timed as loading
            engine = EngineFile.of(folder.file(variant.graph), variant.precision)
            if engine.cached() is None:
                engine.build(self.progress)
        sustain_s = self.sustain_s if variant in VARIANTS else 0
        with new_process() as process:
            return process.submit(
                measure, folder.path, variant, self.seconds, sustain_s, self.frame_size
            ).result()

    def _run(self, folder: ModelFolder, variants: list[Variant]) -> list[Result]:
        if self.backend == self.precision == AUTO and folder.has("weights") and machine.has_train_extra():
            eager = [way for way in (EAGER_CPU, EAGER_GPU) if any(v.on_gpu == way.on_gpu for v in variants)]
            variants = sorted(eager + variants, key=lambda variant: variant.on_gpu)
        timings: dict[Variant, Timing] = {}
        for variant in tracked(variants, len(variants), f"Timing {folder.path.name}", self.progress):
            try:
                timings[variant] = self._time(folder, variant)
            except (BackendUnavailable, BrokenProcessPool) as error:
                died = f"Timing {folder.path.name} on {variant} crashed, or ran out of memory."
                log.warning("%s", message := died if isinstance(error, BrokenProcessPool) else str(error))
                self.failures.extend([message] if variant in VARIANTS else [])
        if not timings.keys() & VARIANTS:
            raise BackendUnavailable(f"{folder.path} ran on no back end. See the messages above.")
        target = choose_target(self.target_ms, folder.manifest.architecture)
        eager_ms = {way.on_gpu: timings[way].p50_ms for way in (EAGER_CPU, EAGER_GPU) if way in timings}
        return [Result(folder, v, timing, target, eager_ms.get(v.on_gpu)) for v, timing in timings.items()]
