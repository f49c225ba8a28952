"""The little that TensorRT needs of CUDA, behind one protocol with two drivers."""

import ctypes
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgepest.core.errors import BackendUnavailable, BadInput

DRIVERS = {"cuda-bindings": "cuda_bindings", "pycuda": "py_cuda"}
"""By package, in order of preference: the module here that drives it."""
DRIVER_VARIABLE = "EDGEPEST_CUDA_DRIVER"


class CudaError(BackendUnavailable):
    """A CUDA or TensorRT call reported failure."""


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str
    cuda_version: str
    is_integrated: bool = False
    """Whether it shares the system's RAM, as a Jetson's does."""

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability})"


@dataclass(frozen=True)
class Buffer:
    """Device memory, and pinned host memory of the same size. Neither outlives its `Device`."""

    host: NDArray[np.uint8]
    address: int


class Device(Protocol):
    """One stream on the first GPU. Everything but `close` is called inside `current`."""

    stream: int

    def current(self) -> AbstractContextManager[object]:
        """Bind the device to the calling thread."""

    def allocate(self, size_bytes: int) -> int:
        """The address of new device memory."""

    def buffer(self, size_bytes: int) -> Buffer: ...

    def upload(self, buffer: Buffer) -> None:
        """Queue a copy from host to device."""

    def download(self, buffer: Buffer) -> None:
        """Queue a copy from device to host."""

    def capture(self, queue_work: Callable[[], None]) -> Callable[[], None] | None:
        """Record work as a CUDA graph and return what queues it again, or None if the driver cannot."""

    def run(self, queue_work: Callable[[], None]) -> float:
        """Queue the work, wait for it, and return the milliseconds between CUDA events around it."""

    def close(self) -> None: ...


class Driver(Protocol):
    def find_gpu(self) -> Gpu: ...

    def open_device(self) -> Device: ...


@cache
def has_nvidia_driver() -> bool:
    """Much quicker to ask than any of the CUDA packages is to import."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def has_cuda_provider() -> bool:
    """Whether onnxruntime-gpu is installed. This avoids the cost of importing it."""
    package = find_spec("onnxruntime")
    return bool(package and package.origin and any(Path(package.origin).parent.glob("capi/*providers_cuda*")))


def load_driver(name: str) -> Driver | None:
    try:
        return import_module(f"{__package__}.{DRIVERS[name]}")
    except ImportError:
        return None


def driver() -> Driver:
    """The one that the environment names, or else the first that is installed and finds a GPU."""
    named = os.environ.get(DRIVER_VARIABLE)
    if named and named not in DRIVERS:
        raise BadInput(f"{DRIVER_VARIABLE} is '{named}'. Set it to {' or '.join(DRIVERS)}.")
    if not has_nvidia_driver():
        raise CudaError("there is no NVIDIA driver")
    names, failures = [named] if named else list(DRIVERS), []
    for found in filter(None, map(load_driver, names)):
        try:
            found.find_gpu()
            return found
        except CudaError as error:
            failures.append(error)
    raise failures[0] if failures else CudaError(f"{' or '.join(names)} must be installed to use the GPU")


def find_gpu() -> Gpu:
    return driver().find_gpu()


def version_text(number: int) -> str:
    """CUDA writes 12.6 as 12060."""
    return f"{number // 1000}.{number % 1000 // 10}"
