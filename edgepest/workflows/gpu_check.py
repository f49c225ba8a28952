"""Exercise the whole GPU path on a real card, and gather what happened."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from edgepest import __version__
from edgepest.bench.suite import Bench, hardware
from edgepest.core.errors import BackendUnavailable, BadInput
from edgepest.core.folder import ModelFolder
from edgepest.core.progress import Progress
from edgepest.runtime import clock, doctor
from edgepest.runtime.backends.comparison import TOLERANCES, describe_excess_error
from edgepest.runtime.backends.selection import AUTO
from edgepest.runtime.backends.tensor_rt import TensorRt
from edgepest.runtime.backends.variants import TENSORRT, VARIANTS, Variant
from edgepest.runtime.backends.verification import ReferenceCheck
from edgepest.runtime.gpu import device
from edgepest.runtime.sensors import Sensors

log = logging.getLogger(__name__)

_TIMING_S = 2.0
GOALS_MS = {"aphid-resnetswin": 4.0, "hypest-net": 1.0}
"""What an RTX 4060 Ti class card should reach."""


def _trial(folder: ModelFolder, variant: Variant, progress: Progress) -> dict[str, Any]:
    try:
        with closing(variant.start(folder.file(variant.graph), progress)) as backend:
            errors, _ = ReferenceCheck.load(folder, variant).measure(backend, variant)
            graphs = isinstance(backend, TensorRt) and backend.replays_graphs
    except BackendUnavailable as error:
        return {"fault": str(error)}
    if not errors.is_finite:  # JSON cannot hold NaN
        return {"fault": describe_excess_error(errors, variant.precision)}
    # Random weights amplify rounding without limit, so for them only FP32 has a right answer.
    judged = folder.manifest.purpose != "timing" or variant.precision == "fp32"
    fault = describe_excess_error(errors, variant.precision) if judged else None
    if variant.backend == TENSORRT and not graphs and os.environ[device.DRIVER_VARIABLE] == "cuda-bindings":
        fault = fault or f"{variant} could not be captured as a CUDA graph"
    return {
        "distance": errors.scores,
        "tolerance": TOLERANCES[variant.precision].scores if judged else None,
        "errors": asdict(errors),
        "cuda_graphs": graphs,
        "fault": fault,
    }


def _trials(folders: Sequence[ModelFolder], progress: Progress) -> Iterator[dict[str, Any]]:
    """Each graph on each GPU back end, and TensorRT with each installed driver."""
    drivers = [name for name in device.DRIVERS if device.load_driver(name)]
    before = os.environ.get(device.DRIVER_VARIABLE, "")
    try:
        for name in drivers:
            os.environ[device.DRIVER_VARIABLE] = name
            variants = [v for v in VARIANTS if v.backend == TENSORRT or (v.on_gpu and name == drivers[0])]
            for folder in folders:
                for variant in (v for v in variants if folder.has(v.graph) and not v.obstacle()):
                    outcome = _trial(folder, variant, progress)
                    log.info("%s, %s, %s: %s", folder.path.name, variant, name, outcome["fault"] or "passed")
                    yield {"model": folder.manifest.model_id, **asdict(variant), "driver": name, **outcome}
    finally:
        os.environ[device.DRIVER_VARIABLE] = before


def require_gpu() -> None:
    obstacles = [variant.obstacle() for variant in VARIANTS if variant.on_gpu]
    if all(obstacles):
        raise BadInput(f"There is no GPU path to check: {obstacles[0]}. `edgepest doctor` says what to do.")


def check_gpu(folders: Sequence[ModelFolder], sustain_s: float, progress: Progress) -> dict[str, Any]:
    findings = [asdict(finding) for finding in doctor.examine(Sensors(), Path())]
    trials = list(_trials(folders, progress))
    if not trials:
        raise BadInput(
            "None of these models has a graph for a GPU. Give one from `export` or `bench --prepare`."
        )
    bench = Bench(AUTO, AUTO, None, _TIMING_S, progress, sustain_s, gpu_only=True)
    try:
        runs = bench.run_all(folders)
    except BackendUnavailable as error:  # the trials are the more useful for that
        log.warning("%s", error)
        runs = []
    faults = [f"{found['check']}: {found['detail']}" for found in findings if found["verdict"] == "fault"]
    faults += [trial["fault"] for trial in trials if trial["fault"]] + bench.failures
    return {
        "format_version": 1,
        "edgepest": __version__,
        "time": clock.iso(datetime.now()),
        "hardware": hardware(),
        "passed": bool(runs) and not faults,
        "faults": faults,
        "doctor": findings,
        "engines": trials,
        "bench": [
            {**result.to_dict(), "goal_ms": GOALS_MS.get(result.folder.manifest.architecture)}
            for results in runs
            for result in results
        ],
    }
