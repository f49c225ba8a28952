"""Make a model's graphs, and install those that pass the gate."""

import logging
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from edgepest.core import reference
from edgepest.core.errors import BackendUnavailable, GateFailed
from edgepest.core.folder import ModelFolder
from edgepest.core.manifest import GateResult
from edgepest.core.progress import Progress, silent, tracked
from edgepest.data.photos import TEST, TRAIN, label_indices
from edgepest.data.survey import Surveyed
from edgepest.data.unlabelled import read_unlabelled
from edgepest.export import pools
from edgepest.export.gate import Gate
from edgepest.export.graphs import check_for_tensorrt, make_graph
from edgepest.export.ranges import Ranges
from edgepest.export.recipes import CalibrationRecipe, ExportRecipe
from edgepest.export.sensitivity import FloatPlan, float_plans
from edgepest.export.views import UNLABELLED, make_views
from edgepest.models.catalogue import load_network
from edgepest.runtime.backends.variants import (
    BASELINE,
    EMULATION,
    FP16_GRAPH,
    FP32_GRAPH,
    INT8_CPU_GRAPH,
    PRECISION_OF,
    Variant,
    runnable,
)
from edgepest.workflows.calibrate import calibrate, inputs_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export:
    folder: ModelFolder
    photos: Sequence[Surveyed]
    recipe: ExportRecipe
    unlabelled: Path | None = None
    progress: Progress = silent
    target: str | None = None
    """A key of `GRAPHS_FOR`. Without one, every installed back end is gated."""

    def run(self, graphs: Collection[str]) -> None:
        """A graph that fails stops no other. Every failure is raised at the end."""
        label_indices([item.photo for item in self.photos], self.folder.manifest.labels)
        if set(graphs) != {FP32_GRAPH} and not self.folder.has("calibration"):
            calibrate(self.folder, self.photos, CalibrationRecipe(), self.progress)
        gate, failures = self._gate(), []
        for graph in graphs:
            try:
                self._judge_fp32(gate) if graph == FP32_GRAPH else self._make(graph, gate)
            except GateFailed as error:
                failures.append(str(error))
        if failures:
            raise GateFailed(" ".join(failures))

    def _unlabelled_frames(self, chosen: Sequence[Surveyed]) -> list[Surveyed]:
        if not self.unlabelled:
            return []
        barred = pools.off_limits(self.folder.manifest) | {*self.folder.manifest.split.get(TRAIN, [])}
        barred |= {item.hash for item in (*chosen, *(p for p in self.photos if p.photo.split == TEST))}
        frames = read_unlabelled(self.unlabelled, self.recipe.min_views, self.progress)
        return list({item.hash: item for item in frames if item.hash not in barred}.values())

    def _gate(self) -> Gate:
        manifest, wanted = self.folder.manifest, self.recipe.min_views
        chosen = pools.gate_photos(manifest, self.photos, wanted)
        frames = self._unlabelled_frames(chosen)
        labels = label_indices([item.photo for item in chosen], manifest.labels) + [UNLABELLED] * len(frames)
        if manifest.task == "count":  # a photo's grade is not its tile's
            labels = [UNLABELLED] * len(labels)
        views = make_views(list(inputs_of(self.folder, chosen + frames)), labels, wanted)
        network = load_network(self.folder)
        batches = np.array_split(views.inputs, math.ceil(len(views.inputs) / 16))
        answers = map(network.answers, tracked(batches, len(batches), "Gate: checkpoint", self.progress))
        scores, embeddings = map(np.concatenate, zip(*answers, strict=True))
        known = self.folder.familiarity()
        return Gate(views, scores, manifest.labels, self.recipe.min_agreement, self.folder, known, embeddings)

    def _list_variants(self, graph: str) -> list[Variant]:
        """List the ways to run `graph` here that the target device may use too."""
        variants = runnable(graph)
        if self.target == "cpu":
            return [variant for variant in variants if not variant.on_gpu]
        if self.target == "jetson":
            return [variant for variant in variants if variant.on_gpu or variant == BASELINE]
        return variants

    def _besides(self, variants: Iterable[Variant], path: Path, gate: Gate) -> list[GateResult]:
        """Ways of running a graph whose failure bars them alone."""
        results = []
        for variant in variants:
            try:
                results.append(gate.run(variant, path, self.progress))
            except BackendUnavailable as error:
                log.warning("%s was not gated: %s", variant, error)
        return results

    def _judge_fp32(self, gate: Gate) -> None:
        path = self.folder.file(FP32_GRAPH)
        baseline = gate.run(BASELINE, path, self.progress)
        others = self._besides((v for v in self._list_variants(FP32_GRAPH) if v != BASELINE), path, gate)
        results = [*self.folder.manifest.gates, baseline, *others]
        self.folder.update(
            gates=list({(g.graph, g.backend, g.precision, g.device): g for g in results}.values())
        )
        if not baseline.passed:
            raise GateFailed(f"The FP32 graph failed its gate: {baseline.faults[0]}. Train again.")

    def _until_failure(self, graph: str, path: Path, gate: Gate) -> list[GateResult]:
        results = []
        for variant in _deciding(graph):
            results.append(gate.run(variant, path, self.progress))
            if not results[-1].passed:
                break
        return results

    def _make(self, graph: str, gate: Gate) -> None:
        fp32, ranges = onnx.load(self.folder.file(FP32_GRAPH)), Ranges.load(self.folder.file("calibration"))
        # The search sees training photos, not the views that will judge what it finds.
        probes, _ = reference.read(self.folder.file(reference.ROLE))
        share = 0 if graph == FP16_GRAPH else self.recipe.max_float_share
        with self.folder.scratch() as scratch:
            path = scratch / "candidate.onnx"
            for plan in float_plans(graph, fp32, ranges, probes, share, self.progress):
                model, overflowing = make_graph(graph, fp32, ranges, plan.layers)
                if graph != INT8_CPU_GRAPH:
                    check_for_tensorrt(graph, model)
                onnx.save(model, path)
                results, attempt = self._until_failure(graph, path, gate), _attempt(graph, plan, overflowing)
                if results[-1].passed:
                    results += self._besides(
                        (v for v in self._list_variants(graph) if v not in _deciding(graph)), path, gate
                    )
                    manifest = self.folder.manifest
                    self.folder.update(
                        add={graph: path},
                        float_layers={**manifest.float_layers, graph: plan.layers + overflowing},
                        calibrated_with={
                            **manifest.calibrated_with,
                            graph: manifest.files["calibration"].sha256,
                        },
                        gates=[old for old in manifest.gates if old.graph != graph] + results,
                    )
                    log.info("%s passed the gate and was installed.", attempt)
                    return
                log.info("%s missed on %s: %s.", attempt, results[-1].backend, results[-1].faults[0])
        raise GateFailed(
            f"The {graph} graph failed its gate and was not installed: {results[-1].faults[0]}. "
            "Train for longer, calibrate on more photos, or pack the model as it is, at a higher precision."
        )


def _deciding(graph: str) -> list[Variant]:
    """Those that must pass for a graph to be installed, the faster first."""
    if graph != INT8_CPU_GRAPH:
        return [Variant(EMULATION, PRECISION_OF[graph], graph)]
    return [variant for variant in runnable(graph)[::-1] if not (variant.in_bf16 or variant.may_saturate)]


def _attempt(graph: str, plan: FloatPlan, overflowing: Sequence[str]) -> str:
    kept = []
    if plan.layers:
        kept.append(f"{len(plan.layers)} of its layers ({plan.work_share:.0%} of the work) kept in float")
    if overflowing:
        kept.append(f"{len(overflowing)} of its nodes kept in FP32 against overflow")
    return f"{graph} with {' and '.join(kept)}" if kept else graph
