"""Test a GPU library by running a tiny graph on it in a child process.

`doctor` imports this module even if OpenCV is broken, so the back ends are imported where they are used.
"""

from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgepest.core.errors import BackendUnavailable
from edgepest.core.progress import silent
from edgepest.runtime.backends import isolation
from edgepest.runtime.gpu import device, library
from edgepest.runtime.gpu.library import TensorRtError

if TYPE_CHECKING:
    from edgepest.runtime.backends.protocol import Backend

GRAPH = Path(library.__file__).with_name("probe.onnx")
"""Compiled from `probe.onnxtxt`, because the base install has no `onnx` package."""
TIMEOUT_S = 180.0
_WEIGHTS = np.array([[1, 2, 3], [-1, 0, 1]])


def _has_expected_outputs(backend: "Backend") -> bool:
    images = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8)
    expected = np.maximum(images @ _WEIGHTS.T, 0).mean((1, 2))
    return all(
        np.allclose(backend.infer(images[:batch_size])["scores"], expected[:batch_size], rtol=0.01)
        for batch_size in (1, len(images))
    )


def _record_platform_failure(reason: str) -> None:
    from edgepest.runtime.gpu.engines import get_platform_failure

    get_platform_failure().write_reason(reason)


def _run_tensorrt() -> str:
    from edgepest.runtime.backends.tensor_rt import TensorRt
    from edgepest.runtime.gpu.engines import EngineFile, get_platform_failure

    gpu, tensorrt = device.find_gpu(), library.load()
    tensorrt.require_support(gpu)
    with suppress(OSError):  # a cached engine would not test the builder
        EngineFile.of(GRAPH, "fp32").path.unlink()
    try:
        with closing(TensorRt(GRAPH, "fp32", silent)) as backend:
            if not _has_expected_outputs(backend):
                raise TensorRtError("the test engine gave wrong outputs")
    except TensorRtError as error:
        if error.is_transient:
            raise
        reason = f"{tensorrt} cannot run even a tiny test engine on the {gpu}: {error}"
        _record_platform_failure(reason)
        raise TensorRtError(reason) from None
    get_platform_failure().clear()
    return str(tensorrt)


def probe_tensorrt() -> str:
    """Build and run a tiny engine, and return TensorRT's name and version.

    A failure raises `BackendUnavailable`. Unless it is transient, it also bars TensorRT on this GPU until a
    later probe or `edgepest build` succeeds.
    """
    try:
        return isolation.call_isolated(_run_tensorrt, timeout_s=TIMEOUT_S)
    except isolation.ChildCrashError as error:
        reason = f"TensorRT cannot run even a tiny test engine: {error}"
    with suppress(BackendUnavailable):  # the record's name needs TensorRT's import, which may crash too
        isolation.call_isolated(_record_platform_failure, reason, timeout_s=TIMEOUT_S)
    raise TensorRtError(reason)


def _run_cuda_provider() -> str:
    from edgepest.runtime.backends.onnx_runtime import OnnxRuntime, onnxruntime

    with closing(OnnxRuntime(GRAPH, cuda=True)) as backend:
        if not _has_expected_outputs(backend):
            raise BackendUnavailable("the test graph gave wrong outputs")
    return f"ONNX Runtime {onnxruntime.__version__}"


def probe_cuda_provider() -> str:
    """Run a tiny convolution on ONNX Runtime's CUDA provider, and return the library's name and version."""
    return isolation.call_isolated(_run_cuda_provider, timeout_s=TIMEOUT_S)
