"""Find the layers that lose most in INT8 for the least work."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray

from edgepest.core.images import Pixels
from edgepest.core.manifest import SCORES
from edgepest.core.progress import Progress, tracked
from edgepest.export.emulation import emulate
from edgepest.export.graphs import make_graph
from edgepest.export.layers import Topology
from edgepest.export.ranges import Ranges
from edgepest.runtime.backends.onnx_runtime import OnnxRuntime
from edgepest.runtime.backends.variants import INT8_CPU_GRAPH

_TRIAL_WORK = 2e11
"""Multiply-adds for one picture over all trials. A large model's layers are tried in runs to fit."""
_FEWEST_TRIALS = 16
_ERROR_STEP = 0.5


@dataclass(frozen=True)
class FloatPlan:
    layers: list[str]
    work_share: float


def _log_scores(backend: OnnxRuntime, inputs: Pixels) -> NDArray[np.float64]:
    scores = np.concatenate([backend.infer(one[None])[SCORES] for one in inputs], dtype=np.float64)
    logs = np.log(np.maximum(scores, 1e-30))
    return np.asarray(logs - logs.mean(1, keepdims=True))


def float_plans(
    graph: str, fp32: onnx.ModelProto, ranges: Ranges, inputs: Pixels, max_share: float, progress: Progress
) -> Iterator[FloatPlan]:
    """Ever larger sets of layers to keep in float, starting with none. Each about halves the error."""
    yield FloatPlan([], 0.0)
    if not max_share:
        return
    layers = Topology(fp32).layers
    work = {
        layer.name: float(ranges.positions[layer.name]) * math.prod(layer.weight.dims) for layer in layers
    }
    total = sum(work.values())
    trials = min(len(work), max(_FEWEST_TRIALS, int(_TRIAL_WORK / total)))
    runs = [part.tolist() for part in np.array_split(list(work), trials)]
    exact, errors = _log_scores(OnnxRuntime(fp32.SerializeToString()), inputs), []
    for run in tracked(runs, len(runs), "Finding sensitive layers", progress):
        trial, _ = make_graph(graph, fp32, ranges, work.keys() - set(run))
        backend = OnnxRuntime(trial.SerializeToString()) if graph == INT8_CPU_GRAPH else emulate(trial)
        errors.append(float(np.mean((_log_scores(backend, inputs) - exact) ** 2)))
    # What every trial shares, such as FP16's rounding, is no layer's own.
    errors = [error - min(errors) for error in errors]
    shares = [sum(work[name] for name in run) / total for run in runs]
    # A layer is never free in float: its tensors are converted on the way in and out.
    order = sorted(range(len(runs)), key=lambda i: -errors[i] / (shares[i] + 0.5 / len(runs)))
    plan = offered = FloatPlan([], 0.0)
    left = last = sum(errors)
    for i in order:
        if plan.work_share + shares[i] > max_share:
            continue
        plan = FloatPlan(plan.layers + runs[i], plan.work_share + shares[i])
        left -= errors[i]
        if left <= _ERROR_STEP * last:
            offered, last = plan, left
            yield plan
    if plan is not offered:
        yield plan
