"""CUDA through NVIDIA's cuda-bindings."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from cuda.bindings import runtime as cuda

from edgepest.runtime.gpu.device import Buffer, CudaError, Device, Gpu, version_text


def _call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Every CUDA call goes through here, so that no status goes unread."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # the driver's library lacks the function
        raise CudaError(f"{function.__name__} failed: {error}") from error
    if status != cuda.cudaError_t.cudaSuccess:
        cuda.cudaGetLastError()  # or TensorRT would take this error for its own
        raise CudaError(f"{function.__name__} failed with {status.name} ({int(status)})")
    return results[0] if results else None


def find_gpu() -> Gpu:
    if not _call(cuda.cudaGetDeviceCount):
        raise CudaError("CUDA finds no GPU")
    card = _call(cuda.cudaGetDeviceProperties, 0)
    name = card.name.partition(b"\0")[0].decode()
    cuda_version = version_text(_call(cuda.cudaDriverGetVersion))
    return Gpu(name, f"{card.major}.{card.minor}", cuda_version, bool(card.integrated))


class _BindingsDevice:
    def __init__(self) -> None:
        with ExitStack() as self._owned, self.current():
            flags = cuda.cudaStreamNonBlocking
            self._stream = self._own(cuda.cudaStreamDestroy, cuda.cudaStreamCreateWithFlags, flags)
            self._began = self._own(cuda.cudaEventDestroy, cuda.cudaEventCreate)
            self._ended = self._own(cuda.cudaEventDestroy, cuda.cudaEventCreate)
            self._owned = self._owned.pop_all()
        self.stream = int(self._stream)

    def _own(self, release: Callable[..., Any], create: Callable[..., Any], *arguments: object) -> Any:
        handle = _call(create, *arguments)
        self._owned.callback(_call, release, handle)
        return handle

    @contextmanager
    def current(self) -> Iterator[None]:
        _call(cuda.cudaSetDevice, 0)
        yield

    def allocate(self, size_bytes: int) -> int:
        return int(self._own(cuda.cudaFree, cuda.cudaMalloc, size_bytes))

    def buffer(self, size_bytes: int) -> Buffer:
        host = self._own(cuda.cudaFreeHost, cuda.cudaMallocHost, size_bytes)
        pinned = np.ctypeslib.as_array((ctypes.c_uint8 * size_bytes).from_address(int(host)))
        return Buffer(pinned, self.allocate(size_bytes))

    def upload(self, buffer: Buffer) -> None:
        way = cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        _call(
            cuda.cudaMemcpyAsync, buffer.address, buffer.host.ctypes.data, buffer.host.size, way, self._stream
        )

    def download(self, buffer: Buffer) -> None:
        way = cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        _call(
            cuda.cudaMemcpyAsync, buffer.host.ctypes.data, buffer.address, buffer.host.size, way, self._stream
        )

    def capture(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        mode = cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _call(cuda.cudaStreamBeginCapture, self._stream, mode)
        try:
            queue_work()
        except CudaError:
            with suppress(CudaError):  # the stream must leave capture mode, and the first error is the cause
                _call(cuda.cudaGraphDestroy, _call(cuda.cudaStreamEndCapture, self._stream))
            raise
        graph = self._own(cuda.cudaGraphDestroy, cuda.cudaStreamEndCapture, self._stream)
        replay = self._own(cuda.cudaGraphExecDestroy, cuda.cudaGraphInstantiate, graph, 0)
        return lambda: _call(cuda.cudaGraphLaunch, replay, self._stream)

    def run(self, queue_work: Callable[[], None]) -> float:
        _call(cuda.cudaEventRecord, self._began, self._stream)
        try:
            queue_work()
            _call(cuda.cudaEventRecord, self._ended, self._stream)
        finally:  # nothing may still be using a buffer once this returns
            _call(cuda.cudaStreamSynchronize, self._stream)
        return float(_call(cuda.cudaEventElapsedTime, self._began, self._ended))

    def close(self) -> None:
        self._owned.close()


def open_device() -> Device:
    return _BindingsDevice()
