"""Prove a back end on this machine against the folder's reference outputs, before it grades anything."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from edgepest.core import disk, machine, reference
from edgepest.core.errors import BackendUnavailable
from edgepest.core.familiarity import Familiarity
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Pixels
from edgepest.core.manifest import DENSITY, SCORES
from edgepest.core.progress import Progress, silent, tracked
from edgepest.runtime.backends.comparison import (
    TOLERANCES,
    OutputErrors,
    describe_excess_error,
    measure_errors,
)
from edgepest.runtime.backends.expected_outputs import GraphFile, load_expected_outputs
from edgepest.runtime.backends.protocol import Backend, Outputs, join_outputs
from edgepest.runtime.backends.variants import FP16_GRAPH, FP32_GRAPH, TENSORRT, Variant
from edgepest.runtime.gpu import device, library


def timed_outputs(
    backend: Backend, inputs: Pixels, task: str = "", progress: Progress = silent
) -> tuple[Outputs, float]:
    """The outputs one by one, and a low quantile of the time in ms, which other work disturbs least."""
    outputs, times = [], []
    for one in tracked(inputs, len(inputs), task, progress):
        began = time.perf_counter()
        outputs.append(backend.infer(one[None]))
        times.append(time.perf_counter() - began)
    return join_outputs(outputs), round(1000 * float(np.quantile(times, 0.1)), 3)


@dataclass(frozen=True)
class Verdict:
    latency_ms: float
    error: str | None


@dataclass(frozen=True)
class ReferenceCheck:
    inputs: Pixels
    expected: Outputs
    ood_detector: Familiarity | None

    @classmethod
    def load(cls, model: ModelFolder, variant: Variant, candidate: Path | None = None) -> "ReferenceCheck":
        """`candidate` is a file to check in place of the model's own graph for `variant`."""
        reference_path, ood_detector = model.file(reference.ROLE), model.familiarity()
        inputs, scores = reference.read(reference_path)
        if ood_detector is None and DENSITY not in model.manifest.outputs:
            return cls(inputs, {SCORES: scores}, None)
        role = get_exact_role(model, variant.graph)
        if candidate and role == variant.graph:
            graph = GraphFile.from_path(candidate)
        else:
            graph = GraphFile(model.path / model.manifest.files[role].name, model.manifest.files[role].sha256)
        return cls(inputs, load_expected_outputs(reference_path, graph, scores, variant.on_gpu), ood_detector)

    def measure(self, backend: Backend, variant: Variant) -> tuple[OutputErrors, float]:
        """Return the errors, and the latency in ms."""
        outputs, latency_ms = timed_outputs(backend, self.inputs)
        errors = measure_errors(outputs, self.expected, self.ood_detector)
        if variant.on_gpu:  # batches use other kernels
            batch_outputs = backend.infer(self.inputs)
            errors = errors.max_with(measure_errors(batch_outputs, self.expected, self.ood_detector))
        return errors, latency_ms

    def run(self, backend: Backend, variant: Variant) -> Verdict:
        errors, latency_ms = self.measure(backend, variant)
        return Verdict(latency_ms, describe_excess_error(errors, variant.precision))


def get_exact_role(model: ModelFolder, role: str) -> str:
    """Return the graph whose exact execution gives the expected outputs of the graph `role`."""
    return FP32_GRAPH if role == FP16_GRAPH and model.has(FP32_GRAPH) else role


def _describe_environment(variant: Variant) -> list[object]:
    """Describe the hardware and the library that a verdict depends on."""
    hardware = device.find_gpu() if variant.on_gpu else [machine.cpu_name(), machine.cpu_features()]
    if variant.backend == TENSORRT:
        return [hardware, str(library.load())]
    package = find_spec("onnxruntime" if variant.on_gpu else variant.backend)
    if not package or not package.origin:
        return [hardware]
    return [hardware, package.origin, Path(package.origin).stat().st_ctime_ns]


def _get_verdict_path(model: ModelFolder, variant: Variant) -> Path:
    """The tolerances are in the key, so a verdict from a more lenient check is never found."""
    roles = sorted({variant.graph, *model.beside_graphs})
    hashes = [model.manifest.files[role].sha256 for role in roles]
    key = [hashes, variant, TOLERANCES[variant.precision], _describe_environment(variant)]
    return disk.cache_file("verified", key)


def read_verdict(model: ModelFolder, variant: Variant) -> Verdict | None:
    """Return the result of the last check on this device, if there was one."""
    content = disk.read_sealed(_get_verdict_path(model, variant))
    return Verdict(**json.loads(content)) if content else None


def _write_verdict(model: ModelFolder, variant: Variant, verdict: Verdict) -> None:
    path = _get_verdict_path(model, variant)
    with suppress(OSError):  # with a read-only home, each start checks again
        path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        disk.write_sealed(path, json.dumps(asdict(verdict)).encode())


def latency_here(folder: ModelFolder, variant: Variant) -> float | None:
    verdict = read_verdict(folder, variant)
    return verdict.latency_ms if verdict and not verdict.error else None


def describe_failed_check(model: ModelFolder, variant: Variant, error: str) -> str:
    return f"{variant} runs {model.path} wrongly on {variant.device_name()}: {error}"


def verify(folder: ModelFolder, variant: Variant, backend: Backend) -> None:
    """A CPU is checked until it passes, and a GPU at every start: its engine may have changed."""
    folder.file(reference.ROLE)  # reports a damaged file even if no check is due
    if folder.manifest.purpose == "timing":
        return
    cached_verdict = read_verdict(folder, variant)
    if cached_verdict and not cached_verdict.error and not variant.on_gpu:
        return
    verdict = ReferenceCheck.load(folder, variant).run(backend, variant)
    _write_verdict(folder, variant, verdict)
    if verdict.error:
        advice = ", or see `edgepest build --help`" if variant.backend == TENSORRT else ""
        message = describe_failed_check(folder, variant, verdict.error)
        raise BackendUnavailable(f"{message}. Use another precision or back end{advice}.")
