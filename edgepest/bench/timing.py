"""Time one way of running one model. Single stream, after MLPerf: one query at a time, no sample dropped."""

import itertools
import resource
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from edgepest.bench.frames import build_timing_grader, draw_frame, grade_in_full
from edgepest.bench.sustained import Sustained, sustain
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Size
from edgepest.runtime.backends import verification
from edgepest.runtime.backends.protocol import Backend
from edgepest.runtime.backends.variants import PYTORCH_CUDA, Variant
from edgepest.runtime.sensors import Sensors

EAGER_CPU, EAGER_GPU = Variant("pytorch", "fp32", "weights"), Variant(PYTORCH_CUDA, "fp32", "weights")
_FEWEST_RUNS, _FEWEST_FRAMES, _WARM_UP_RUNS = 50, 3, 5
_MAX_INPUT_COUNT = 100


@dataclass(frozen=True)
class Timing:
    p50_ms: float
    p90_ms: float
    p99_ms: float
    runs: int
    end_to_end_p50_ms: float
    end_to_end_p90_ms: float
    end_to_end_p99_ms: float
    end_to_end_runs: int
    tiles: int
    frame_width: int
    frame_height: int
    load_ms: float
    first_call_ms: float
    memory_mb: float
    peak_memory_mb: float
    device_p50_ms: float | None
    device_p99_ms: float | None
    sustained: Sustained | None

    @property
    def frame_size(self) -> Size:
        return Size(self.frame_width, self.frame_height)


def samples_ms(call: Callable[[], object], fewest: int, seconds: float) -> list[float]:
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while len(samples) < fewest or time.perf_counter() < end:
        began = time.perf_counter()
        call()
        samples.append(1000 * (time.perf_counter() - began))
    return samples


def _peak_mb() -> float:
    if sys.platform == "linux":  # there, `getrusage` carries over the peak of the parent process
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _start(folder: ModelFolder, variant: Variant) -> Backend:
    if variant not in (EAGER_CPU, EAGER_GPU):
        return variant.start(folder.file(variant.graph))
    from edgepest.bench.eager import Eager  # needs torch
    from edgepest.models.catalogue import load_network

    return Eager(load_network(folder), "cuda" if variant.on_gpu else "cpu")


def measure(model: Path, variant: Variant, seconds: float, sustain_s: float, frame_size: Size) -> Timing:
    """Call it in a new process, or the first call and memory mean nothing."""
    folder = ModelFolder.open(model)
    start_time_s = time.perf_counter()
    with closing(_start(folder, variant)) as backend:
        load_ms = 1000 * (time.perf_counter() - start_time_s)
        return _measure(folder, variant, backend, load_ms, seconds, sustain_s, frame_size)


def _measure(
    folder: ModelFolder,
    variant: Variant,
    backend: Backend,
    load_ms: float,
    seconds: float,
    sustain_s: float,
    frame_size: Size,
) -> Timing:
    framing = folder.manifest.framing
    frames = [draw_frame(frame_size, seed) for seed in range(2)]
    tiles = (tile for frame in frames for tile in framing.tiles(frame))
    inputs = itertools.cycle([framing.fit(tile)[None] for tile in itertools.islice(tiles, _MAX_INPUT_COUNT)])
    grader = build_timing_grader(folder, variant, backend)
    stream = itertools.cycle(frames)
    on_device: list[float] = []

    def infer() -> None:
        backend.infer(next(inputs))
        on_device.append(getattr(backend, "device_ms", 0.0))

    def grade_for(duration_s: float) -> list[float]:
        return samples_ms(lambda: grade_in_full(grader, next(stream)), _FEWEST_FRAMES, duration_s)

    first_call_ms, *_ = samples_ms(infer, _WARM_UP_RUNS, seconds / 10)
    if variant not in (EAGER_CPU, EAGER_GPU):
        verification.verify(folder, variant, backend)
    calls = samples_ms(infer, _FEWEST_RUNS, seconds)
    device = (
        np.percentile(on_device[-len(calls) :], [50, 99]).round(3).tolist() if on_device[-1] else [None, None]
    )
    tile_count = grade_in_full(grader, frames[0])  # also the warm-up for a frame's batch sizes
    readings = grade_for(seconds)
    p50, p90, p99 = np.percentile(calls, [50, 90, 99]).round(3).tolist()
    frame_p50, frame_p90, frame_p99 = np.percentile(readings, [50, 90, 99]).round(3).tolist()
    return Timing(
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        runs=len(calls),
        end_to_end_p50_ms=frame_p50,
        end_to_end_p90_ms=frame_p90,
        end_to_end_p99_ms=frame_p99,
        end_to_end_runs=len(readings),
        tiles=tile_count,
        frame_width=frame_size.width,
        frame_height=frame_size.height,
        load_ms=round(load_ms, 1),
        first_call_ms=round(first_call_ms, 3),
        memory_mb=round(psutil.Process().memory_info().rss / 1e6),
        peak_memory_mb=round(_peak_mb()),
        device_p50_ms=device[0],
        device_p99_ms=device[1],
        sustained=sustain(lambda: grade_for(sustain_s), Sensors()) if sustain_s else None,
    )
