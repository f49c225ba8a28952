"""Compare a back end's outputs with the expected ones, for each output that a reading depends on."""

from dataclasses import astuple, dataclass

import numpy as np

from edgepest.core.familiarity import Familiarity
from edgepest.core.manifest import DENSITY, EMBEDDING, SCORES
from edgepest.runtime.backends.protocol import Outputs

_MIN_INSECT_COUNT = 32.0
"""Count errors are relative to at least this total, so that nearly empty inputs do not magnify rounding."""


@dataclass(frozen=True)
class OutputErrors:
    scores: float
    """The mean of each input's largest error in a probability."""
    ood_bias: float = 0.0
    """The mean relative error of the embeddings' out-of-distribution distances, in which noise cancels."""
    ood_distance: float = 0.0
    """The mean of the absolute values of those errors."""
    count: float = 0.0
    """The relative error of the total count."""
    density: float = 0.0
    """The summed absolute error of the density maps, relative to the total count."""

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(astuple(self)).all())

    def max_with(self, other: "OutputErrors") -> "OutputErrors":
        return OutputErrors(*np.maximum(astuple(self), astuple(other)).tolist())


_INT8_TOLERANCES = OutputErrors(scores=0.06, ood_bias=0.03, ood_distance=0.1, count=0.03, density=0.15)
TOLERANCES = {
    "fp32": OutputErrors(scores=0.002, ood_bias=0.005, ood_distance=0.005, count=0.002, density=0.005),
    "fp16": OutputErrors(scores=0.01, ood_bias=0.02, ood_distance=0.03, count=0.02, density=0.05),
    "bf16": OutputErrors(scores=0.03, ood_bias=0.03, ood_distance=0.1, count=0.03, density=0.1),
    "int8": _INT8_TOLERANCES,
    "int8-bf16": _INT8_TOLERANCES,
}


def measure_errors(actual: Outputs, expected: Outputs, ood_detector: Familiarity | None) -> OutputErrors:
    """Measure the outputs that `expected` has. A missing or non-finite output gives an error of NaN."""
    if expected.keys() - actual.keys() or not all(np.isfinite(values).all() for values in actual.values()):
        return OutputErrors(scores=np.nan)
    errors = {"scores": float(np.abs(actual[SCORES] - expected[SCORES]).max(1).mean())}
    if ood_detector and EMBEDDING in expected:
        expected_distances = ood_detector.distances(expected[EMBEDDING])
        relative_errors = ood_detector.distances(actual[EMBEDDING]) / expected_distances - 1
        errors["ood_bias"] = abs(float(relative_errors.mean()))
        errors["ood_distance"] = float(np.abs(relative_errors).mean())
    if DENSITY in expected:
        difference = actual[DENSITY].astype(np.float64) - expected[DENSITY]
        expected_count = max(float(expected[DENSITY].sum()), _MIN_INSECT_COUNT)
        errors["count"] = abs(float(difference.sum())) / expected_count
        errors["density"] = float(np.abs(difference).sum()) / expected_count
    return OutputErrors(**errors)


def describe_excess_error(errors: OutputErrors, precision: str) -> str | None:
    """Describe the first error that exceeds the tolerance of `precision`, or return None."""
    if not errors.is_finite:
        return "its outputs for the reference inputs are incomplete, or include NaN or infinity"
    tolerances = TOLERANCES[precision]
    if errors.scores > tolerances.scores:
        return f"its scores lie {errors.scores:.4f} from the reference, and {tolerances.scores} is allowed"
    for subject, error, tolerance in [
        ("counts", errors.count, tolerances.count),
        ("density maps", errors.density, tolerances.density),
        ("mean out-of-distribution distances", errors.ood_bias, tolerances.ood_bias),
        ("out-of-distribution distances", errors.ood_distance, tolerances.ood_distance),
    ]:
        if error > tolerance:
            return f"its {subject} differ by {error:.1%} from the reference, and {tolerance:.1%} is allowed"
    return None
