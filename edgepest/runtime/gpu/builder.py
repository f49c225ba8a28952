"""From an ONNX graph to a TensorRT engine, by one path for every release."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edgepest.core.disk import read_sealed, write_sealed
from edgepest.core.manifest import FP32_MARK, INPUT
from edgepest.core.progress import Progress
from edgepest.runtime.gpu import device
from edgepest.runtime.gpu.device import CudaError
from edgepest.runtime.gpu.library import Library

log = logging.getLogger(__name__)

BATCHES = (1, 8)
"""An engine has a fixed profile for each: one picture, and a frame's tiles. Fixed shapes suit CUDA graphs."""
_MIN_WORKSPACE_BYTES = 256 * 2**20


def can_type_weakly(library: Library) -> bool:
    return not library.is_rtx and library.release[0] == 10


@contextmanager
def _signals_held() -> Iterator[threading.Event]:
    """Turn Ctrl-C into an event, and raise it afterwards: TensorRT swallows exceptions in its callbacks."""
    stop, in_main = threading.Event(), threading.current_thread() is threading.main_thread()
    held = [
        n
        for n in (signal.SIGINT, signal.SIGTERM)
        if in_main and signal.getsignal(n) is signal.default_int_handler
    ]
    for number in held:
        signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    finally:
        for number in held:
            signal.signal(number, signal.default_int_handler)
        if stop.is_set():
            raise KeyboardInterrupt


def _get_workspace_limit_bytes() -> int | None:
    """Limit the builder's scratch memory on an integrated GPU, where the default is all of the RAM."""
    try:
        if not device.find_gpu().is_integrated:
            return None
    except CudaError:  # TensorRT-RTX builds without a GPU
        return None
    import psutil  # slow to import, and every start imports this module

    memory = psutil.virtual_memory()
    return max(_MIN_WORKSPACE_BYTES, min(memory.total // 4, memory.available // 2))


def _fit_for_capture(trt: Any, config: Any) -> None:
    """TensorRT-RTX only: otherwise it may allocate while running, which a CUDA graph cannot record."""
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)


def _monitor(trt: Any, task: str, progress: Progress, stop: threading.Event) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        """Shows nested phases as one share."""

        def __init__(self) -> None:
            super().__init__()
            self.phases: dict[str, list[int]] = {}

        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            self.phases[name] = [0, max(steps, 1)]

        def phase_finish(self, name: str) -> None:
            self.phases.pop(name, None)

        def step_complete(self, name: str, step: int) -> bool:
            self.phases.get(name, [0])[0] = step + 1
            share = 0.0
            for done, steps in reversed(list(self.phases.values())):
                share = min(1.0, (done + share) / steps)
            progress(task, share)
            return not stop.is_set()

    return Monitor()


def _type_weakly(trt: Any, network: Any, config: Any, precision: str) -> None:
    """TensorRT 10 only: flags allow each precision, and the layers marked for FP32 are pinned to it."""
    if precision == "fp32":
        return
    config.set_flag(trt.BuilderFlag.FP16)
    if precision == "int8":
        config.set_flag(trt.BuilderFlag.INT8)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        if FP32_MARK in layer.name:  # the parser may add a number after it
            layer.precision = trt.float32


def _build(library: Library, graph: Path, precision: str, timings: Path, weak: bool, monitor: Any) -> bytes:
    trt = library.trt
    builder = trt.Builder(library.logger)
    # The flag's number differs between releases.
    network = builder.create_network(
        0 if weak else 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    )
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse(graph.read_bytes()):
        if parser.num_errors:  # with no driver, the real error drags a spurious CUDA one behind it
            lines = parser.get_error(0).desc().splitlines()
            library.errors[:] = [": ".join(line for line in lines if "catchCudaError" not in line)]
        library.check(False, f"parse {graph}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # or what is named FP32 would have 10 bits of mantissa
    if limit_bytes := _get_workspace_limit_bytes():
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, limit_bytes)
    if weak:
        _type_weakly(trt, network, config, precision)
    if library.is_rtx:
        _fit_for_capture(trt, config)
    picture = tuple(network.get_input(0).shape)[1:]
    for batch in BATCHES:
        profile = builder.create_optimization_profile()
        profile.set_shape(INPUT, *3 * [(batch, *picture)])
        config.add_optimization_profile(profile)
    # TensorRT-RTX picks kernels when it loads an engine, so it has no timings to keep.
    cache = None if library.is_rtx else config.create_timing_cache(read_sealed(timings) or b"")
    if cache is not None and not config.set_timing_cache(cache, ignore_mismatch=False):
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, ignore_mismatch=False)
    config.progress_monitor = monitor
    library.errors.clear()
    plan = builder.build_serialized_network(network, config)
    library.check(plan, f"build {graph}")
    if cache is not None:
        with suppress(OSError):  # a full disk must not discard the engine
            write_sealed(timings, bytes(cache.serialize()))
    return bytes(plan)


def build_plan(
    library: Library, graph: Path, precision: str, timings: Path, progress: Progress, weak: bool = False
) -> bytes:
    """Precision comes from the graph. Weak typing is a fallback for every 10.x release."""
    with _signals_held() as stop:
        monitor = _monitor(library.trt, f"Building the {precision} engine", progress, stop)
        try:
            return _build(library, graph, precision, timings, weak, monitor)
        except CudaError as error:
            if weak or stop.is_set() or not can_type_weakly(library):
                raise
            log.warning("%s. Building again, weakly typed.", error)
            return _build(library, graph, precision, timings, True, monitor)
