"""A reference file of synthetic inputs, for a pack, which must not hold the user's images.

Random images would test little: a counter finds nothing in them, and a classifier gives them one label. So a
short evolutionary search picks styles that cover the labels and lie near the training distribution. It sees
only the model's outputs. This module needs neither torch nor onnx.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgepest.core import reference
from edgepest.core.familiarity import Familiarity
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Size
from edgepest.core.manifest import DENSITY, EMBEDDING, SCORES
from edgepest.core.progress import Progress, tracked
from edgepest.export.synthetic_images import STYLE_LENGTH, Style, draw_image
from edgepest.runtime.backends.comparison import TOLERANCES
from edgepest.runtime.backends.onnx_runtime import OnnxRuntime
from edgepest.runtime.backends.protocol import Backend, Outputs, join_outputs
from edgepest.runtime.backends.variants import PRECISION_OF
from edgepest.runtime.backends.verification import get_exact_role

_GENERATION_COUNT = 5
_GENERATION_SIZE = 20
_PARENT_COUNT = 8
_MUTATION_STD = 0.12
_RANDOM_STYLE_FRACTION = 0.2
_MAX_STABLE_INSTABILITY = 0.25
"""The fraction of a graph's score tolerance that rounding may use up on a stable input."""
_INSTABILITY_BUDGET = 0.3 * reference.COUNT
"""The summed instability of the other inputs, which are taken because rare labels are often uncertain."""


@dataclass(frozen=True)
class _Candidate:
    style: Style
    jpeg: bytes
    outputs: Outputs
    """From the model's most precise graph."""
    cost: float
    """Lower near the training distribution, and for a higher count or confidence."""


@dataclass(frozen=True)
class _Search:
    backend: Backend
    input_size: Size
    ood_detector: Familiarity | None
    rng: np.random.Generator

    def run(self, progress: Progress) -> list[_Candidate]:
        """Return every candidate that was tried, the best first."""
        candidates: list[_Candidate] = []
        for _ in tracked(range(_GENERATION_COUNT), _GENERATION_COUNT, "Drawing reference inputs", progress):
            parents = candidates[:_PARENT_COUNT]
            children = [self._evaluate(self._draw_style(parents)) for _ in range(_GENERATION_SIZE)]
            candidates = _rank(candidates + children)
        return candidates

    def _draw_style(self, parents: Sequence[_Candidate]) -> Style:
        if not parents or self.rng.random() < _RANDOM_STYLE_FRACTION:
            return self.rng.random(STYLE_LENGTH)
        parent = parents[int(self.rng.integers(len(parents)))]
        return np.clip(parent.style + self.rng.normal(0, _MUTATION_STD, STYLE_LENGTH), 0, 1)

    def _evaluate(self, style: Style) -> _Candidate:
        jpegs = reference.encode_inputs([draw_image(style, self.input_size, self.rng)])
        outputs = self.backend.infer(reference.decode_inputs(jpegs))
        cost = float(self.ood_detector.distances(outputs[EMBEDDING])[0]) if self.ood_detector else 1.0
        if DENSITY in outputs:
            cost /= 1 + float(np.log1p(outputs[DENSITY].sum()))
        else:
            cost /= float(outputs[SCORES].max())
        return _Candidate(style, jpegs[0], outputs, cost)


def _rank(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Take the candidate of lowest cost from each predicted label in turn."""
    candidates_by_label: dict[int, list[_Candidate]] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.cost):
        candidates_by_label.setdefault(int(candidate.outputs[SCORES].argmax()), []).append(candidate)
    rounds = itertools.zip_longest(*candidates_by_label.values())
    return [candidate for candidate in itertools.chain.from_iterable(rounds) if candidate]


@dataclass(frozen=True)
class _Trial:
    candidate: _Candidate
    outputs_by_role: Mapping[str, Outputs]

    @property
    def instability(self) -> float:
        """The largest change in a score that rounding causes, as a fraction of that graph's tolerance."""
        precise_scores = self.candidate.outputs[SCORES]
        return max(
            float(np.abs(outputs[SCORES] - precise_scores).max()) / TOLERANCES[PRECISION_OF[role]].scores
            for role, outputs in self.outputs_by_role.items()
        )


def _select_stable(
    candidates: Sequence[_Candidate], other_backends: Mapping[str, Backend], role: str
) -> list[_Trial]:
    """Take the first candidates whose scores rounding hardly moves, and others within a budget.

    Two correct back ends round differently, so many unstable inputs could get one of them refused. The
    candidates hold the outputs of the graph `role`, and `other_backends` run the other graphs.
    """
    accepted: list[_Trial] = []
    rejected: list[_Trial] = []
    budget = _INSTABILITY_BUDGET
    for candidate in candidates:
        inputs = reference.decode_inputs([candidate.jpeg])
        other_outputs = {other_role: backend.infer(inputs) for other_role, backend in other_backends.items()}
        trial = _Trial(candidate, {role: candidate.outputs, **other_outputs})
        cost = trial.instability if trial.instability > _MAX_STABLE_INSTABILITY else 0.0
        if cost > budget:
            rejected.append(trial)
            continue
        accepted.append(trial)
        budget -= cost
        if len(accepted) == reference.COUNT:
            break
    rejected.sort(key=lambda trial: trial.instability)
    return (accepted + rejected)[: reference.COUNT]


def write_synthetic_reference(
    model: ModelFolder, graph_roles: Collection[str], path: Path, progress: Progress
) -> None:
    """Write inputs that suit `model`, with the expected outputs for each of `graph_roles`."""
    precise_role = next(role for role in PRECISION_OF if model.has(role))
    with ExitStack() as stack:
        backends = {
            role: stack.enter_context(closing(OnnxRuntime(model.file(role), integer_kernels=False)))
            for role in {precise_role, *graph_roles}
        }
        input_size, rng = model.manifest.framing.input_size, np.random.default_rng(0)
        candidates = _Search(backends.pop(precise_role), input_size, model.familiarity(), rng).run(progress)
        trials = _select_stable(candidates, backends, precise_role)
    outputs_by_sha256 = {
        model.manifest.files[role].sha256: join_outputs([trial.outputs_by_role[role] for trial in trials])
        for role in sorted({get_exact_role(model, role) for role in graph_roles})
    }
    scores = np.concatenate([trial.candidate.outputs[SCORES] for trial in trials])
    reference.write(path, [trial.candidate.jpeg for trial in trials], scores, outputs_by_sha256)
