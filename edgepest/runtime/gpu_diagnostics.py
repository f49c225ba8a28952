"""`doctor`'s GPU checks. Each calls NVIDIA's libraries in a child process, which may crash or hang."""

import os
from collections.abc import Iterator
from pathlib import Path

from edgepest.core.errors import BackendUnavailable
from edgepest.runtime.backends import isolation, probe
from edgepest.runtime.finding import PIP, REINSTALL, Finding, Verdict
from edgepest.runtime.gpu import device, library

JetsonRelease = tuple[int, int] | None

_JOIN_GROUPS = "`sudo usermod -aG video,render $USER` and log in again"
_INSTALL_CUDA_EXTRA = (
    f"`{PIP} install '.[cuda]'`, then `{PIP} install --force-reinstall --no-deps onnxruntime-gpu`"
)


def _list_inaccessible_nodes(root: Path) -> list[str]:
    """List the Jetson's GPU device nodes that this user cannot open. `nvmap` may be read-only."""
    modes = {"dev/nvmap": os.R_OK, "dev/dri/renderD*": os.R_OK | os.W_OK}
    return [
        str(node)
        for pattern, mode in modes.items()
        for node in sorted(root.glob(pattern))
        if not os.access(node, mode)
    ]


def _check_cuda(release: JetsonRelease, root: Path) -> Finding:
    if not release and not device.has_nvidia_driver():
        detail = "there is no NVIDIA driver, so models run on the CPU"
        return Finding("CUDA", "note", detail, "With a card, install its driver.")
    try:
        gpu = isolation.call_isolated(device.find_gpu, timeout_s=probe.TIMEOUT_S)
    except BackendUnavailable as error:
        if release and (nodes := _list_inaccessible_nodes(root)):
            return Finding(
                "CUDA", "fault", f"no permission to open {', '.join(nodes)}", f"Run {_JOIN_GROUPS}."
            )
        wheel = "'cuda-python==12.6.*'" if release and release[0] == 36 else "cuda-bindings"
        fix = f"Run `{PIP} install {wheel}`, no newer than the driver's CUDA. Also run {_JOIN_GROUPS}."
        return Finding("CUDA", "fault", str(error), fix)
    return Finding("CUDA", "ok", f"{gpu.name}, compute capability {gpu.capability}, CUDA {gpu.cuda_version}")


def _load_tensorrt_version() -> str:
    return str(library.load())


def _suggest_tensorrt_fix(cause: str, is_jetson: bool, has_fallback: bool) -> str:
    if "libnvdla_compiler.so" in cause:
        return "Run `sudo apt install nvidia-l4t-dla-compiler`, on the host if this is a container."
    if is_jetson:
        return f"Run `apt install nvidia-jetpack`. {REINSTALL}"
    if has_fallback:
        return "Models run on ONNX Runtime's CUDA provider. For TensorRT, see docs/gpu.md."
    if not device.has_nvidia_driver():
        return "For an NVIDIA card, see docs/gpu.md."
    return f"See docs/gpu.md. To use this GPU without TensorRT, run {_INSTALL_CUDA_EXTRA}."


def _check_tensorrt(is_jetson: bool, has_gpu: bool, has_fallback: bool) -> Finding:
    try:
        if has_gpu:
            return Finding("TensorRT", "ok", f"{probe.probe_tensorrt()} built and ran a test engine")
        version = isolation.call_isolated(_load_tensorrt_version, timeout_s=probe.TIMEOUT_S)
        return Finding("TensorRT", "note", f"{version} was not tested, because CUDA finds no GPU")
    except BackendUnavailable as error:
        is_required = is_jetson or (device.has_nvidia_driver() and not has_fallback)
        verdict: Verdict = "fault" if is_required else "note"
        return Finding(
            "TensorRT", verdict, str(error), _suggest_tensorrt_fix(str(error), is_jetson, has_fallback)
        )


def _check_cuda_provider() -> Finding:
    try:
        return Finding("CUDA provider", "ok", f"{probe.probe_cuda_provider()} ran a test graph on the GPU")
    except BackendUnavailable as error:
        return Finding("CUDA provider", "fault", str(error), f"Run {_INSTALL_CUDA_EXTRA}.")


def diagnose_gpu(release: JetsonRelease, root: Path) -> Iterator[Finding]:
    """Check CUDA, TensorRT and, if it is installed, ONNX Runtime's CUDA provider."""
    cuda = _check_cuda(release, root)
    yield cuda
    has_gpu = cuda.verdict == "ok"
    provider = _check_cuda_provider() if has_gpu and device.has_cuda_provider() else None
    yield _check_tensorrt(bool(release), has_gpu, has_fallback=bool(provider and provider.verdict == "ok"))
    if provider:
        yield provider
