"""The accuracy gate: does a graph, on a back end, answer like its checkpoint?"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgepest.core import reference
from edgepest.core.errors import BackendUnavailable
from edgepest.core.familiarity import Familiarity, Floats
from edgepest.core.folder import ModelFolder
from edgepest.core.manifest import EMBEDDING, SCORES, Change, GateResult
from edgepest.core.progress import Progress, silent
from edgepest.core.reference import Scores
from edgepest.evaluation.intervals import mean_interval
from edgepest.export.emulation import emulate
from edgepest.export.views import UNLABELLED, Views
from edgepest.runtime.backends import verification
from edgepest.runtime.backends.variants import EMULATION, Variant

_MOST_MORE_REFUSED = 0.02


def _change(gain: NDArray[np.int64], photo: NDArray[np.int64], among: NDArray[np.bool_]) -> Change:
    return Change(mean=float(gain[among].mean()), interval=mean_interval(gain[among], photo[among]))


def _loss(what: str, change: Change) -> str:
    low, high = change.interval
    return f"{what} changes by {change.mean:+.1%}, with a 95% interval of {low:+.1%} to {high:+.1%}"


@dataclass(frozen=True)
class Gate:
    views: Views
    expected: Scores
    """The checkpoint's scores for the views."""
    labels: Sequence[str]
    min_agreement: float
    model: ModelFolder
    known: Familiarity | None = None
    embeddings: Floats | None = None
    """The checkpoint's, for the views."""

    @classmethod
    def on_reference(cls, model: ModelFolder) -> "Gate":
        """Enough for FP32, whose scores must match to rounding. It needs no photos."""
        inputs, expected = reference.read(model.file(reference.ROLE))
        views = Views(inputs, np.full(len(inputs), UNLABELLED), np.arange(len(inputs)))
        return cls(views, expected, model.manifest.labels, 0.0, model)

    def run(self, variant: Variant, graph: Path, progress: Progress = silent) -> GateResult:
        with closing(
            emulate(graph) if variant.backend == EMULATION else variant.start(graph, progress)
        ) as backend:
            verdict = verification.ReferenceCheck.load(self.model, variant, graph).run(backend, variant)
            if verdict.error and variant.may_saturate:  # a failed gate would bar it on other CPUs too
                raise BackendUnavailable(f"this CPU has no VNNI, and {verdict.error}.")
            outputs, latency_ms = verification.timed_outputs(
                backend, self.views.inputs, f"Gate: {variant}", progress
            )
        result = self.judge(variant, outputs[SCORES], latency_ms)
        faults = filter(None, [verdict.error, self.drift(outputs[EMBEDDING])])
        return result.model_copy(update={"faults": [*result.faults, *faults]})

    def drift(self, embeddings: Floats) -> str | None:
        """Rounding can leave the labels alone, and still make ordinary photos look unfamiliar."""
        if self.known is None or self.embeddings is None:
            return None
        ours, theirs = (
            float((self.known.distances(one) > self.known.unfamiliar).mean())
            for one in (embeddings, self.embeddings)
        )
        if ours <= theirs + _MOST_MORE_REFUSED:
            return None
        return f"it refuses {ours:.1%} of the views as unfamiliar, and the checkpoint {theirs:.1%}"

    def judge(self, variant: Variant, scores: Scores, latency_ms: float) -> GateResult:
        truth, photo = self.views.truth, self.views.photo
        answers, expected = scores.argmax(1), self.expected.argmax(1)
        agreement = float((answers == expected).mean())
        gain = (answers == truth).astype(np.int64) - (expected == truth)
        accuracy = _change(gain, photo, truth != UNLABELLED) if (truth != UNLABELLED).any() else None
        recall = {name: _change(gain, photo, truth == i) for i, name in enumerate(self.labels) if i in truth}
        changes = {"accuracy": accuracy} | {f"recall of {name}": change for name, change in recall.items()}
        faults = [
            _loss(what, change) for what, change in changes.items() if change and change.interval[1] < 0
        ]
        if agreement < self.min_agreement:
            faults.insert(
                0, f"{agreement:.1%} of {len(truth)} labels agree and {self.min_agreement:.1%} must"
            )
        if not np.isfinite(scores).all():
            faults.insert(0, "some scores are not numbers")
        return GateResult(
            graph=variant.graph,
            backend=variant.backend,
            precision=variant.precision,
            device=variant.device_name(),
            photos=len(set(photo)),
            views=len(truth),
            agreement=agreement,
            accuracy=accuracy,
            recall=recall,
            latency_ms=latency_ms,
            faults=faults,
        )
