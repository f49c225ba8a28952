"""Choose how to run a model folder."""

import logging
import math

from edgepest.core.errors import BackendUnavailable, BadInput
from edgepest.core.folder import ModelFolder
from edgepest.core.manifest import GateResult
from edgepest.core.progress import Progress, silent
from edgepest.runtime.backends import probe, verification
from edgepest.runtime.backends.protocol import Backend
from edgepest.runtime.backends.variants import BASELINE, EMULATION, TENSORRT, VARIANTS, Variant
from edgepest.runtime.gpu import device
from edgepest.runtime.gpu.engines import EngineFile, get_platform_failure
from edgepest.runtime.gpu.library import TensorRtError

log = logging.getLogger(__name__)

AUTO = "auto"


def matching(backend: str, precision: str) -> list[Variant]:
    found = [v for v in VARIANTS if backend in (AUTO, v.backend) and precision in (AUTO, v.precision)]
    if not found:
        choices = ", ".join(map(str, VARIANTS))
        raise BadInput(f"Back end '{backend}' with precision '{precision}' is not one of: {choices}.")
    return found


def gate_of(folder: ModelFolder, variant: Variant) -> GateResult | None:
    """The result that speaks for a runnable variant: this device's own, or the nearest that there is."""
    results = [
        g for g in folder.manifest.gates if (g.graph, g.precision) == (variant.graph, variant.precision)
    ]
    own = [g for g in results if (g.backend, g.device) == (variant.backend, variant.device_name())]
    stand_ins = (EMULATION, BASELINE.backend) if variant.on_gpu else (variant.backend,)
    return next(reversed(own or [g for g in results if g.backend in stand_ins]), None)


def _read_engine_failure(model: ModelFolder, variant: Variant) -> str | None:
    graph = model.manifest.files[variant.graph]
    engine = EngineFile.of(model.path / graph.name, variant.precision, graph.sha256)
    return get_platform_failure().read_reason() or engine.failure.read_reason()


def obstacle(folder: ModelFolder, variant: Variant) -> str | None:
    """Why this variant of this model must not run here."""
    if reason := variant.obstacle():
        return reason
    if variant.graph not in folder.manifest.files:
        where = "" if folder.has("weights") else " on the full model, and pack again"
        return f"the folder has no {variant.graph} graph; make one with `edgepest export`{where}"
    if not folder.has(variant.graph):
        return f"this copy of the folder leaves out the {variant.graph} graph"
    gate = gate_of(folder, variant)
    if gate and not gate.passed:
        return f"it failed its gate ({gate.faults[0]})"
    if variant.backend == TENSORRT and (reason := _read_engine_failure(folder, variant)):
        return f"it failed here before ({reason.rstrip('.')}); `edgepest build` tries again"
    return None


def cannot_run(folder: ModelFolder, asked: list[Variant]) -> BackendUnavailable:
    """Explain by the variant that came nearest: one whose graph the folder has."""
    variant = next((variant for variant in asked if folder.has(variant.graph)), asked[0])
    reason = obstacle(folder, variant) or "it has not been through the gate; run `edgepest export`"
    advice = " `edgepest doctor` checks this machine." if variant.on_gpu and variant.obstacle() else ""
    return BackendUnavailable(f"{folder.path} cannot run on {variant}: {reason}.{advice}")


def _fastest_first(folder: ModelFolder, asked: list[Variant]) -> list[Variant]:
    usable = [variant for variant in asked if folder.has(variant.graph) and not obstacle(folder, variant)]
    gates = {variant: gate for variant in usable if (gate := gate_of(folder, variant))}
    if usable and not gates and len(asked) < len(VARIANTS):
        if usable[0].precision != "fp32":
            log.warning("%s has not been through the gate. Run `edgepest export` to check it.", usable[0])
        return usable[:1]
    on_cpu = sorted((v for v in gates if not v.on_gpu), key=lambda v: gates[v].latency_ms)
    on_gpu = [variant for variant in gates if variant.on_gpu]
    # One timing alone says nothing, so timings reorder these only once the usual first has one too.
    if on_gpu and verification.latency_here(folder, on_gpu[0]):
        on_gpu.sort(key=lambda variant: verification.latency_here(folder, variant) or math.inf)
    return on_gpu + on_cpu


def start_verified(
    folder: ModelFolder, variant: Variant, progress: Progress = silent, lanes: int = 1
) -> Backend:
    graph = folder.file(variant.graph)
    running = variant.start(graph, progress, lanes, folder.manifest.files[variant.graph].sha256)
    try:
        verification.verify(folder, variant, running)
    except BaseException:
        running.close()
        raise
    return running


def diagnose_failure(error: BackendUnavailable) -> str | None:
    """After a TensorRT failure, return the reason why every engine fails on this GPU, if they all do."""
    if isinstance(error, TensorRtError) and not error.is_transient:
        try:
            probe.probe_tensorrt()  # which records its failure
        except BackendUnavailable as probe_error:
            return str(probe_error)
    return None


def _find_gpu_obstacles(model: ModelFolder, requested: list[Variant]) -> dict[Variant, str]:
    """Say why each GPU variant cannot run. A machine without an NVIDIA driver needs no explanation."""
    if not device.has_nvidia_driver():
        return {}
    gpu_variants = [variant for variant in requested if variant.on_gpu and model.has(variant.graph)]
    return {variant: reason for variant in gpu_variants if (reason := obstacle(model, variant))}


def _log_fallback(obstacles: dict[Variant, str], selected: Variant) -> None:
    """Log the GPU variants that rank above `selected` and were skipped."""
    names_by_reason: dict[str, list[str]] = {}
    for variant, reason in obstacles.items():
        if not selected.on_gpu or VARIANTS.index(variant) < VARIANTS.index(selected):
            names_by_reason.setdefault(reason, []).append(str(variant))
    if names_by_reason:
        skipped = " ".join(
            f"Skipped {', '.join(names)}: {reason}." for reason, names in names_by_reason.items()
        )
        log.warning("%s Running %s on %s.", skipped, selected, selected.device_name())


def _describe_earlier_failure(model: ModelFolder, variant: Variant) -> str | None:
    verdict = verification.read_verdict(model, variant)
    if not verdict or not verdict.error:
        return None
    message = verification.describe_failed_check(model, variant, verdict.error)
    return f"{message}. It is checked again when the back end is named"


def start(
    folder: ModelFolder, backend: str, precision: str, progress: Progress, lanes: int = 1
) -> tuple[Variant, Backend]:
    """Start the fastest variant that works, and log why each faster one was not used."""
    requested = matching(backend, precision)
    gpu_obstacles = _find_gpu_obstacles(folder, requested)
    failure = None
    for variant in _fastest_first(folder, requested):
        if failure and obstacle(folder, variant):  # the last failure barred TensorRT as a whole
            continue
        if failure:
            log.warning("%s. Trying %s.", str(failure).rstrip("."), variant)
        if backend == AUTO and (message := _describe_earlier_failure(folder, variant)):
            failure = BackendUnavailable(f"{message}.")
            continue
        try:
            running = start_verified(folder, variant, progress, lanes)
        except BackendUnavailable as error:
            diagnose_failure(error)
            failure = error
            continue
        _log_fallback(gpu_obstacles, variant)
        return variant, running
    raise failure or cannot_run(folder, requested)
