"""Against NVIDIA's real packages and name lists, which need no GPU."""

import ast
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, edgepest, need, refusal

from edgepest.core.folder import ModelFolder
from edgepest.core.progress import silent
from edgepest.runtime.backends import probe
from edgepest.runtime.gpu import device, library
from edgepest.runtime.gpu.builder import build_plan
from edgepest.workflows.timing_models import write_timing_model

SOURCES = ["gpu/library.py", "gpu/builder.py", "gpu/engines.py", "backends/tensor_rt.py"]
CLASS_OF = {
    "builder": "Builder",
    "network": "INetworkDefinition",
    "parser": "OnnxParser",
    "config": "IBuilderConfig",
    "profile": "IOptimizationProfile",
    "cache": "ITimingCache",
    "layer": "ILayer",
    "runtime": "Runtime",
    "engine": "ICudaEngine",
    "context": "IExecutionContext",
    "_context": "IExecutionContext",
    "get_input": "ITensor",
    "get_error": "ParserError",
}
"""The source keeps each TensorRT object under one of these names, or takes it from one of these calls."""


def tensorrt_name(node):
    if isinstance(node, ast.Attribute):
        owner = node.value.func if isinstance(node.value, ast.Call) else node.value
        called = getattr(owner, "attr", getattr(owner, "id", None))
        if called == "trt":
            return node.attr
        if parent := CLASS_OF.get(called) or tensorrt_name(node.value):
            return f"{parent}.{node.attr}"
    return None


def names_used():
    """Those for every release, then those for TensorRT 10 alone, then those for RTX alone."""
    common, only = set(), {"_type_weakly": set(), "_fit_for_capture": set()}
    for source in SOURCES:
        for part in ast.parse((ROOT / "edgepest/runtime" / source).read_text()).body:
            for node in ast.walk(part):
                found = {tensorrt_name(node)}
                if isinstance(node, ast.ClassDef) and node.bases and (base := tensorrt_name(node.bases[0])):
                    found |= {f"{base}.{m.name}" for m in node.body if isinstance(m, ast.FunctionDef)}
                names = only.get(getattr(part, "name", ""), common)
                names |= {name for name in found if name and "__" not in name}
    return common, *only.values()


@pytest.mark.parametrize("release", ["10.3", "10.13", "11.4", "rtx-1.7"])
def test_every_tensorrt_name_exists_in_each_release(release):
    folder = os.environ.get("EDGEPEST_TENSORRT_API")
    need(folder, "the name lists in EDGEPEST_TENSORRT_API")
    listed = {
        line.split(" = ")[0] for line in Path(folder, f"tensorrt-{release}.txt").read_text().splitlines()
    }
    common, weak, rtx = names_used()
    assert {
        "IExecutionContext.execute_async_v3",
        "IProgressMonitor.step_complete",
        "ParserError.desc",
    } <= common
    assert "BuilderFlag.FP16" in weak - common
    listed.add("ILayer.name")  # the lists leave out every attribute called `name`
    assert (common | {"10": weak, "11": set(), "rt": rtx}[release[:2]]) - listed == set()


def test_no_other_file_touches_tensorrt():
    users = {str(p.relative_to(ROOT)) for p in (ROOT / "edgepest").rglob("*.py") if "trt." in p.read_text()}
    assert users <= {f"edgepest/runtime/{source}" for source in SOURCES}


@pytest.fixture
def rtx():
    need(library.installed() == "tensorrt_rtx", "tensorrt-rtx")


@pytest.fixture(scope="module")
def untrained_compact(tmp_path_factory):
    return write_timing_model("compact", tmp_path_factory.mktemp("timing") / "compact").path


@pytest.mark.parametrize("name", ["hypest-net", "aphid-resnetswin", "compact"])
@pytest.mark.parametrize(("precision", "size_bytes"), [("fp32", 4), ("fp16", 2), ("int8", 1)])
def test_real_engines_are_built(rtx, prepared, untrained_compact, name, precision, size_bytes):
    model = untrained_compact if name == "compact" else prepared / name
    line = edgepest("build", model, "--precision", precision).out.strip()
    assert line.startswith(f"{precision}: built")
    engine = Path(line.rpartition(". ")[2])
    weights = ModelFolder.open(model).manifest.files["weights"].size_bytes / 4
    assert engine.stat().st_size > 0.9 * size_bytes * weights
    engine.unlink()


def test_the_real_builder_accepts_the_probe_graph_and_a_workspace_limit(rtx, monkeypatch, tmp_path):
    monkeypatch.setattr(device, "find_gpu", lambda: device.Gpu("Orin", "8.7", "12.6", is_integrated=True))
    plan = build_plan(library.load(), probe.GRAPH, "fp32", tmp_path / "timings", silent)
    assert len(plan) > probe.GRAPH.stat().st_size


def test_the_real_parsers_first_error_is_reported(rtx, exported, tmp_path):
    with pytest.raises(device.CudaError, match="could not parse") as caught:
        build_plan(
            library.load(), ModelFolder.open(exported).file("int8-cpu"), "int8", tmp_path / "t", silent
        )
    assert "Int32" in str(caught.value) and "driver" not in str(caught.value)


@pytest.fixture
def bindings():
    need(find_spec("cuda") and find_spec("cuda.bindings"), "cuda-bindings")
    if device.has_nvidia_driver():
        pytest.skip("for machines with no GPU")
    return device.load_driver("cuda-bindings")


def test_with_no_driver_the_real_bindings_fail_by_name(bindings, exported):
    with pytest.raises(
        device.CudaError, match=r"cudaGetDeviceCount failed with cudaErrorInsufficientDriver \(35\)"
    ):
        bindings.find_gpu()
    assert "no NVIDIA driver" in refusal("eval", exported, exported, "--backend", "tensorrt")
    assert "no GPU path" in refusal("gpu-check", exported)


def test_the_real_bindings_accept_every_calls_arguments(bindings, monkeypatch):
    """Each call converts its arguments before it finds that there is no driver."""
    cuda, memory, made = bindings.cuda, np.zeros(16, np.uint8), []
    results = {"cudaMallocHost": memory.ctypes.data, "cudaMalloc": 256, "cudaEventElapsedTime": 1.0}
    results |= {"cudaStreamCreateWithFlags": cuda.cudaStream_t(1), "cudaEventCreate": cuda.cudaEvent_t(2)}
    results |= {"cudaStreamEndCapture": cuda.cudaGraph_t(3), "cudaGraphInstantiate": cuda.cudaGraphExec_t(4)}

    def call(function, *arguments):
        made.append(function(*arguments)[0])
        return results.get(function.__name__)

    monkeypatch.setattr(bindings, "_call", call)
    gpu = bindings.open_device()
    buffer = gpu.buffer(16)
    gpu.run(gpu.capture(lambda: (gpu.upload(buffer), gpu.download(buffer))))
    gpu.close()
    assert len(made) == 23 and set(made) == {cuda.cudaError_t.cudaErrorInsufficientDriver}
    assert gpu.stream == 1 and buffer.host.ctypes.data == memory.ctypes.data
