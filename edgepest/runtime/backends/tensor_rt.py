"""TensorRT: buffers allocated once, one stream, and a CUDA graph for each batch size."""

import logging
import math
import traceback
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from edgepest.core.images import Pixels
from edgepest.core.manifest import INPUT
from edgepest.core.progress import Progress
from edgepest.runtime.backends.protocol import Outputs, join_outputs
from edgepest.runtime.gpu import library
from edgepest.runtime.gpu.builder import BATCHES
from edgepest.runtime.gpu.device import CudaError, Device, driver, find_gpu
from edgepest.runtime.gpu.engines import EngineFile
from edgepest.runtime.gpu.library import TensorRtError

log = logging.getLogger(__name__)

_MOST_RUN_SINGLY = 2
"""Up to this many pictures go one by one, rather than as a batch that is mostly padding."""


class _Lane:
    """One batch size. It has a context of its own, because changing a context spoils its CUDA graph."""

    def __init__(self, engine: Any, profile: int, device: Device, workspace: tuple[int, int]) -> None:
        check = self._check = library.load().check
        self._device, self.batch = device, BATCHES[profile]
        ours = library.load().trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._context = check(engine.create_execution_context(ours), "make an execution context")
        check(context.set_optimization_profile_async(profile, device.stream), "set a profile")
        shape = (self.batch, *tuple(engine.get_tensor_shape(INPUT))[1:])
        check(context.set_input_shape(INPUT, shape), "set the input's shape")
        context.set_device_memory(*workspace)
        self._buffers, self._arrays = {}, {}
        for name in (engine.get_tensor_name(index) for index in range(engine.num_io_tensors)):
            shape, kind = (
                tuple(context.get_tensor_shape(name)),
                np.dtype("uint8" if name == INPUT else "float32"),
            )
            buffer = self._buffers[name] = device.buffer(math.prod(shape) * kind.itemsize)
            buffer.host[:] = 0
            self._arrays[name] = buffer.host.view(kind).reshape(shape)
            check(context.set_tensor_address(name, buffer.address), f"bind {name}")
        self._outputs = [name for name in self._buffers if name != INPUT]
        device.run(self._enqueue)  # the first run sets things up, which a capture must not include
        self.replay: Callable[[], None] | None = None
        try:
            self.replay = device.capture(self._enqueue)
        except CudaError as error:
            log.warning("Running without a CUDA graph, which is slower: %s.", error)

    def _enqueue(self) -> None:
        self._device.upload(self._buffers[INPUT])
        self._check(self._context.execute_async_v3(self._device.stream), "run the engine")
        for name in self._outputs:
            self._device.download(self._buffers[name])

    def infer(self, images: Pixels) -> tuple[Outputs, float]:
        self._arrays[INPUT][: len(images)] = images
        device_ms = self._device.run(self.replay or self._enqueue)
        return {name: self._arrays[name][: len(images)].copy() for name in self._outputs}, device_ms

    def release(self) -> None:
        """Drop the context now, whoever still refers to this lane, and the views of memory about to go."""
        self._context = self.replay = None
        self._arrays.clear()


def _release(device: Device, lanes: list[_Lane], owners: list[Any]) -> None:
    """Contexts go before their engine, and the engine before its runtime."""
    try:
        with device.current():
            while lanes:
                lanes.pop().release()
            while owners:
                owners.pop()
    finally:
        device.close()


class TensorRt:
    device_ms = 0.0
    """The last call's time on the GPU, copies included."""

    def __init__(self, graph: Path, precision: str, progress: Progress) -> None:
        self._device = driver().open_device()  # first, because deserialising with no GPU crashes
        self._lanes: list[_Lane] = []
        self._owners: list[Any] = []
        self._finaliser = weakref.finalize(self, _release, self._device, self._lanes, self._owners)
        try:
            with self._device.current():
                self._load(EngineFile.of(graph, precision), progress)
        except BaseException as error:
            # A traceback's frames would keep a context or engine alive past what it depends on.
            for failure in filter(None, (error, error.__cause__)):
                traceback.clear_frames(failure.__traceback__)
            self.close()
            raise

    def _load(self, file: EngineFile, progress: Progress) -> None:
        tensorrt = library.load()
        self._owners.append(tensorrt.trt.Runtime(tensorrt.logger))
        plan = file.cached()
        if plan and self._start_engine(file, plan, can_rebuild=not file.is_new):
            return
        if file.path.exists():
            log.warning("The engine %s is stale or cut off.", file.path)
        self._start_engine(file, file.build(progress), can_rebuild=False)

    def _start_engine(self, file: EngineFile, plan: bytes, can_rebuild: bool) -> bool:
        """Return False if `plan` is stale, which is an error unless `can_rebuild`."""
        with file.track_failure():
            try:
                self._deserialize(plan)
            except TensorRtError as error:
                if can_rebuild and not error.is_transient:
                    return False
                raise
            self._open_lanes(self._owners[-1])
        file.mark_loaded()
        return True

    def _deserialize(self, plan: bytes) -> None:
        runtime, tensorrt = self._owners[0], library.load()
        tensorrt.errors.clear()
        engine = runtime.deserialize_cuda_engine(plan)
        self._owners.append(tensorrt.check(engine, f"load the engine on the {find_gpu()}"))

    def _open_lanes(self, engine: Any) -> None:
        # The lanes take turns on one stream, so they share their working memory.
        size_bytes = max(engine.device_memory_size_v2, 1)
        workspace = (self._device.allocate(size_bytes), size_bytes)
        for profile in range(len(BATCHES)):
            self._lanes.append(_Lane(engine, profile, self._device, workspace))

    @property
    def replays_graphs(self) -> bool:
        return all(lane.replay for lane in self._lanes)

    def infer(self, images: Pixels) -> Outputs:
        if not self._lanes:
            raise CudaError("The engine has been released.")
        parts, self.device_ms = [], 0.0
        with self._device.current():
            while len(images):
                lane = self._lanes[0 if len(images) <= _MOST_RUN_SINGLY else 1]
                outputs, device_ms = lane.infer(images[: lane.batch])
                parts.append(outputs)
                self.device_ms += device_ms
                images = images[lane.batch :]
        return join_outputs(parts)

    def close(self) -> None:
        self._finaliser()
