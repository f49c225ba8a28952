"""Build a folder's TensorRT engines, and prove them if there is a GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgepest.core.errors import BackendUnavailable, BadInput
from edgepest.core.folder import ModelFolder
from edgepest.core.progress import Progress
from edgepest.runtime.backends import selection, verification
from edgepest.runtime.backends.variants import TENSORRT, Variant
from edgepest.runtime.gpu import device, library
from edgepest.runtime.gpu.builder import can_type_weakly
from edgepest.runtime.gpu.device import CudaError
from edgepest.runtime.gpu.engines import EngineFile, get_platform_failure


@dataclass(frozen=True)
class Built:
    precision: str
    engine: Path
    reused: bool = False
    latency_ms: float | None = None
    """Present if the engine reproduced the reference outputs here."""
    unproved: str | None = None
    """Why it was not tried."""
    fault: str | None = None


def _variants(folder: ModelFolder, precision: str) -> list[Variant]:
    asked = selection.matching(TENSORRT, precision)
    present = [variant for variant in asked if folder.has(variant.graph)]
    if not present:
        fix = "Make one with `edgepest export`" if folder.has("weights") else "Pack one from a trained model"
        raise BadInput(f"{folder.path} has no {asked[0].graph} graph. {fix}.")
    return [variant for variant in present if variant.precision != "fp32"] or present


def _build_one(
    folder: ModelFolder, variant: Variant, file: EngineFile, weak: bool, rebuild: bool, progress: Progress
) -> Built:
    reused = not (weak or rebuild) and file.cached() is not None
    if not reused:
        file.build(progress, weak)
        if file.cached() is None:
            raise BackendUnavailable(f"The engine cannot be saved in {file.path.parent}. Check that disk.")
    unproved = variant.obstacle() or (
        "its weights are random" if folder.manifest.purpose == "timing" else None
    )
    if unproved:
        return Built(variant.precision, file.path, reused, unproved=unproved)
    selection.start_verified(folder, variant, progress).close()
    get_platform_failure().clear()
    return Built(variant.precision, file.path, reused, verification.latency_here(folder, variant))


def _require_supported_gpu() -> None:
    try:
        gpu = device.find_gpu()
    except CudaError:  # TensorRT-RTX builds without one
        return
    library.load().require_support(gpu)


def build(
    folder: ModelFolder, precision: str, weak: bool, rebuild: bool, progress: Progress
) -> Iterator[Built]:
    """With `auto`, FP16 and INT8 where the folder has them, or else FP32. One failure stops no other.

    Recorded failures are ignored, so this is also how a user retries.
    """
    try:
        _require_supported_gpu()
        files = {v: EngineFile.of(folder.file(v.graph), v.precision) for v in _variants(folder, precision)}
    except CudaError as error:
        raise BadInput(f"Engines cannot be built here: {error}. `edgepest doctor` says what to do.") from None
    if weak and not can_type_weakly(library.load()):
        raise BadInput(f"{library.load()} has no weak typing. Leave out --weakly-typed.")
    for variant, file in files.items():
        try:
            yield _build_one(folder, variant, file, weak, rebuild, progress)
        except BackendUnavailable as error:
            fault = selection.diagnose_failure(error) or str(error)
            yield Built(variant.precision, file.path, fault=fault)
