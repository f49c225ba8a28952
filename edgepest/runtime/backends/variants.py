"""The ways to run a model: a back end and a precision, on one of the folder's graphs."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from edgepest.core import machine
from edgepest.core.progress import Progress, silent
from edgepest.runtime.backends import open_vino
from edgepest.runtime.backends.protocol import Backend
from edgepest.runtime.gpu import device, library

FP32_GRAPH, FP16_GRAPH, INT8_CPU_GRAPH, INT8_GPU_GRAPH = "fp32", "fp16", "int8-cpu", "int8-tensorrt"
PRECISION_OF = {FP32_GRAPH: "fp32", FP16_GRAPH: "fp16", INT8_CPU_GRAPH: "int8", INT8_GPU_GRAPH: "int8"}
GRAPHS_FOR = {"cpu": (INT8_CPU_GRAPH, FP32_GRAPH), "jetson": (FP16_GRAPH, INT8_GPU_GRAPH, FP32_GRAPH)}
CPU_FALLBACK_GRAPH = FP32_GRAPH
"""What a GPU's pack and a monitor's copy of a model keep for the CPU. Every trained model has it."""
TENSORRT, ORT_CUDA, PYTORCH_CUDA = "tensorrt", "onnxruntime-cuda", "pytorch-cuda"
EMULATION = "cpu-emulation"
"""The back end named in a gate result when a CPU stood in for the GPU."""


@dataclass(frozen=True)
class Variant:
    backend: str
    precision: str
    graph: str

    def __str__(self) -> str:
        return f"{self.backend} {self.precision}"

    @property
    def on_gpu(self) -> bool:
        return self.backend in (TENSORRT, ORT_CUDA, PYTORCH_CUDA)

    @property
    def in_bf16(self) -> bool:
        return self.precision.endswith("bf16")

    @property
    def may_saturate(self) -> bool:
        """Whether its integer products can overflow on this CPU. ONNX Runtime has an option against that."""
        return self.backend == "openvino" and self.graph == INT8_CPU_GRAPH and machine.has_saturating_int8()

    def device_name(self) -> str:
        return device.find_gpu().name if self.on_gpu else machine.cpu_name()

    def obstacle(self) -> str | None:
        """Why this machine cannot run it."""
        if self.backend == "openvino":
            if find_spec("openvino") is None:
                return "OpenVINO is not installed; install edgepest's `openvino` extra"
            if self.in_bf16 and not open_vino.has_bf16():
                return "this processor has no BF16 instructions"
        if not self.on_gpu:
            return None
        try:
            gpu = device.find_gpu()
            if self.backend == TENSORRT:
                library.load().require_support(gpu)
        except device.CudaError as error:
            return str(error)
        if self.backend == TENSORRT or device.has_cuda_provider():
            return None
        return "onnxruntime-gpu is not installed; install edgepest's `cuda` extra"

    def start(
        self, graph: Path, progress: Progress = silent, lanes: int = 1, digest: str | None = None
    ) -> Backend:
        """On a CPU, `lanes` threads may infer at once, each on its share of the cores."""
        if self.backend == "openvino":
            return open_vino.OpenVino(graph, self.in_bf16, lanes, digest)
        if self.backend == TENSORRT:
            from edgepest.runtime.backends.tensor_rt import TensorRt

            return TensorRt(graph, self.precision, progress)
        from edgepest.runtime.backends.onnx_runtime import OnnxRuntime  # slow to import

        return OnnxRuntime(graph, cuda=self.on_gpu, lanes=1 if self.on_gpu else lanes)


BASELINE = Variant("onnxruntime", "fp32", FP32_GRAPH)
VARIANTS = (
    BASELINE,
    Variant("onnxruntime", "int8", INT8_CPU_GRAPH),
    Variant("openvino", "fp32", FP32_GRAPH),
    Variant("openvino", "bf16", FP32_GRAPH),
    Variant("openvino", "int8", INT8_CPU_GRAPH),
    Variant("openvino", "int8-bf16", INT8_CPU_GRAPH),
    # Until they have been timed on a GPU, `auto` tries these in this order.
    Variant(TENSORRT, "fp16", FP16_GRAPH),
    Variant(TENSORRT, "int8", INT8_GPU_GRAPH),
    Variant(TENSORRT, "fp32", FP32_GRAPH),
    Variant(ORT_CUDA, "fp16", FP16_GRAPH),
    Variant(ORT_CUDA, "fp32", FP32_GRAPH),
)


def runnable(graph: str) -> list[Variant]:
    return [variant for variant in VARIANTS if variant.graph == graph and not variant.obstacle()]
