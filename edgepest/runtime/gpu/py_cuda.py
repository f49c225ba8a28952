"""CUDA through pycuda, which raises on every failed call and has no CUDA graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pycuda import driver as cuda

from edgepest.runtime.gpu.device import Buffer, CudaError, Device, Gpu, version_text


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except cuda.Error as error:
        raise CudaError(str(error)) from error


def find_gpu() -> Gpu:
    with _translated():
        cuda.init()
        card = cuda.Device(0)
        major, minor = card.compute_capability()
        is_integrated = bool(card.get_attribute(cuda.device_attribute.INTEGRATED))
        return Gpu(card.name(), f"{major}.{minor}", version_text(cuda.get_driver_version()), is_integrated)


class _PyCudaDevice:
    def __init__(self) -> None:
        with _translated():
            cuda.init()
            # TensorRT and PyTorch use the primary context, and memory from another would be foreign to them.
            self._context = cuda.Device(0).retain_primary_context()
        self._allocations: list[Any] = []
        with self.current():
            self._stream, self._began, self._ended = cuda.Stream(), cuda.Event(), cuda.Event()
        self.stream = int(self._stream.handle)

    @contextmanager
    def current(self) -> Iterator[None]:
        # pycuda aborts the process if a thread ends with a context still pushed.
        with _translated():
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()

    def allocate(self, size_bytes: int) -> int:
        self._allocations.append(memory := cuda.mem_alloc(size_bytes))
        return int(memory)

    def buffer(self, size_bytes: int) -> Buffer:
        host = cuda.pagelocked_empty(size_bytes, np.uint8)
        self._allocations.append(host.base)
        return Buffer(host, self.allocate(size_bytes))

    def upload(self, buffer: Buffer) -> None:
        cuda.memcpy_htod_async(buffer.address, buffer.host, self._stream)

    def download(self, buffer: Buffer) -> None:
        cuda.memcpy_dtoh_async(buffer.host, buffer.address, self._stream)

    def capture(self, queue_work: Callable[[], None]) -> None:
        return None

    def run(self, queue_work: Callable[[], None]) -> float:
        self._began.record(self._stream)
        try:
            queue_work()
            self._ended.record(self._stream)
        finally:  # nothing may still be using a buffer once this returns
            self._stream.synchronize()
        return float(self._ended.time_since(self._began))

    def close(self) -> None:
        with self.current():
            while self._allocations:
                self._allocations.pop().free()
            self._stream = self._began = self._ended = None
        self._context.detach()


def open_device() -> Device:
    return _PyCudaDevice()
