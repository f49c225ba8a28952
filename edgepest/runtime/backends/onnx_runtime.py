"""ONNX Runtime, on the CPU or through its CUDA provider."""

import io
import logging
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from edgepest.core import machine
from edgepest.core.errors import BackendUnavailable
from edgepest.core.images import Pixels
from edgepest.core.manifest import INPUT
from edgepest.core.parallel import usable_cores
from edgepest.runtime.backends.protocol import Outputs, join_outputs
from edgepest.runtime.gpu.device import CudaError

# Recent builds report usage to Microsoft from the moment of import, unless this is set first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as onnxruntime

onnxruntime.disable_telemetry_events()

log = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {"use_tf32": "0"}


def session_options(lanes: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Its default ignores a container's or taskset's share, and that each lane brings a thread of its own.
    if (threads := max(1, usable_cores() + 1 - lanes)) < (os.cpu_count() or 1):
        options.intra_op_num_threads = threads
    # Idle threads would otherwise spin between frames, on a battery.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if machine.has_saturating_int8():
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def _load_cuda_libraries() -> None:
    """Load CUDA and cuDNN from NVIDIA's pip packages, which are not on the loader's path."""
    if _CUDA not in onnxruntime.get_available_providers():
        raise BackendUnavailable(
            "The CPU build of ONNX Runtime has overwritten onnxruntime-gpu. "
            f"Run `{sys.executable} -m pip install --force-reinstall --no-deps onnxruntime-gpu`."
        )
    if hasattr(onnxruntime, "preload_dlls"):  # from 1.21
        with redirect_stdout(io.StringIO()) as messages:  # standard output is for results
            onnxruntime.preload_dlls()
        log.debug("preload_dlls: %s", messages.getvalue())


class OnnxRuntime:
    def __init__(
        self, graph: Path | bytes, cuda: bool = False, integer_kernels: bool = True, lanes: int = 1
    ) -> None:
        """Without `integer_kernels`, quantised layers are computed in float, exactly as the graph says."""
        options = session_options(lanes)
        if not integer_kernels:
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        if cuda:
            _load_cuda_libraries()
        providers = [(_CUDA, _CUDA_OPTIONS)] if cuda else ["CPUExecutionProvider"]
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)
        except Exception as error:  # its error classes share no other base
            advice = "`edgepest doctor` checks this machine" if cuda else "Upgrade it"
            raise BackendUnavailable(f"ONNX Runtime cannot load the graph ({error}). {advice}.") from error
        if cuda and _CUDA not in self._session.get_providers():  # it would run on the CPU without a word
            raise BackendUnavailable(
                "ONNX Runtime's CUDA provider did not load. Install edgepest's `cuda` extra, "
                "which brings CUDA and cuDNN."
            )
        self._cuda = cuda
        self._outputs = [output.name for output in self._session.get_outputs()]

    def _run(self, images: Pixels) -> Outputs:
        return dict(zip(self._outputs, self._session.run(None, {INPUT: images}), strict=True))

    def infer(self, images: Pixels) -> Outputs:
        if not self._cuda:  # on a CPU a batch is no faster, and it multiplies the memory
            return join_outputs([self._run(image[None]) for image in images])
        try:
            return self._run(images)
        except Exception as error:  # cuDNN loads its kernels, and can first fail, during a run
            raise CudaError(f"ONNX Runtime's CUDA provider failed: {error}") from error

    def close(self) -> None:
        self._session = None
