"""OpenVINO on the CPU."""

import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from edgepest.core import disk, machine
from edgepest.core.errors import BackendUnavailable
from edgepest.core.images import Pixels
from edgepest.core.parallel import usable_cores
from edgepest.runtime.backends.protocol import Outputs

_CONVERTER = "openvino.tools.ovc"


@cache
def _core() -> Any:
    # Importing the converter sends a usage event. OpenVINO does without it when that import fails.
    hidden = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules[_CONVERTER]
    return openvino.Core()


def has_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _compile(graph: Path, config: dict[str, str]) -> Any:
    try:
        model = _core().read_model(graph)
        # A fixed shape compiles to faster kernels, and a CPU gains little from a batch.
        model.reshape([1, *(side.get_length() for side in list(model.input().partial_shape)[1:])])
        return _core().compile_model(model, "CPU", config)
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise BackendUnavailable(f"OpenVINO cannot load the graph ({cause}). Upgrade it.") from error


def _compile_once(graph: Path, digest: str, config: dict[str, str]) -> tuple[Any, bytearray | None]:
    """Also returns the bytes that it goes on reading its weights from.

    OpenVINO's own cache would hash the weights again, trust a damaged file, and grow without end.
    """
    release = _core().get_versions("CPU")["CPU"].build_number
    path = disk.cache_file("compiled", [digest, config, release, machine.cpu_features(), usable_cores()])
    with suppress(OSError, RuntimeError):
        if stored := bytearray(disk.read_cached(path) or b""):
            tensor = sys.modules["openvino"].Tensor(np.frombuffer(stored, np.uint8), shared_memory=True)
            return _core().import_model(tensor, "CPU", config), stored
    compiled = _compile(graph, config)
    with suppress(OSError, RuntimeError):  # with a read-only home, each start compiles again
        disk.write_cached(path, compiled.export_model().getbuffer())
    return compiled, None


class _Lane:
    def __init__(self, compiled: Any) -> None:
        self._request = compiled.create_infer_request()
        self._input = self._request.get_input_tensor().data
        self._outputs = {
            output.any_name: self._request.get_tensor(output).data for output in compiled.outputs
        }

    def infer(self, images: Pixels) -> Outputs:
        results = {
            name: np.empty((len(images), *buffer.shape[1:]), np.float32)
            for name, buffer in self._outputs.items()
        }
        for index, image in enumerate(images):
            self._input[0] = image
            self._request.infer(share_outputs=True)
            for name, buffer in self._outputs.items():
                results[name][index] = buffer[0]
        return results


class OpenVino:
    def __init__(self, graph: Path, bf16: bool, lanes: int = 1, digest: str | None = None) -> None:
        """With the graph's hash as `digest`, what is compiled is kept for the next start."""
        # Left alone, OpenVINO picks BF16 or FP16 by processor, and the result would misname what ran.
        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32"}
        if lanes > 1:  # other threads decode beside them, so no lane may be tied to a core
            config |= {
                "PERFORMANCE_HINT": "THROUGHPUT",
                "NUM_STREAMS": str(lanes),
                "ENABLE_CPU_PINNING": "NO",
            }
        compiled, self._stored = (
            _compile_once(graph, digest, config) if digest else (_compile(graph, config), None)
        )
        self._free: Any = SimpleQueue()
        for _ in range(lanes):
            self._free.put(_Lane(compiled))

    def infer(self, images: Pixels) -> Outputs:
        lane: _Lane = self._free.get()
        try:
            return lane.infer(images)
        finally:
            self._free.put(lane)

    def close(self) -> None:
        self._free = self._stored = None
