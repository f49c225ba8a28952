"""The report that `train` leaves in the model folder."""

import json
import logging
from collections.abc import Sequence

import numpy as np

from edgepest.core import images
from edgepest.core.folder import REPORT, REPORT_FIGURES, SAMPLE_SHEET, ModelFolder
from edgepest.evaluation import metrics
from edgepest.evaluation.predictions import Predictions
from edgepest.evaluation.report import Report
from edgepest.evaluation.summary import summarise
from edgepest.workflows.trials import Lab, Outcome

log = logging.getLogger(__name__)


def _fold_figures(scored: Predictions) -> dict[str, float]:
    present = np.unique(scored.truth)
    areas = [metrics.Ranking(scored.probabilities[:, n], scored.truth == n).area() for n in present]
    matrix = metrics.confusion(scored.truth, scored.answers, len(scored.labels))
    return {**metrics.overall(matrix), "macro_auc": float(np.nan_to_num(areas, nan=0.5).mean())}


def write_report(folder: ModelFolder, lab: Lab, validated: Outcome, folds: Sequence[Outcome]) -> None:
    """On the out-of-fold answers if there are folds, and otherwise on the validation split."""
    manifest, predictions = folder.manifest, lab.pooled(folds or [validated])
    assert manifest.training
    summary, by_fold = summarise(predictions), [_fold_figures(lab.pooled([fold])) for fold in folds]
    scope = (
        f"Out-of-fold answers of {len(folds)} models, each scored on photos that it never saw."
        if folds
        else "Scores on the validation split. It also chose the epoch, so they are a little hopeful."
    )
    facts = {
        "input": f"{manifest.framing.input_size}, as {manifest.framing.view}",
        "photos": ", ".join(f"{len(hashes)} {side}" for side, hashes in manifest.split.items()),
        "epochs run": manifest.training.epochs,
        "teacher": manifest.training.teacher or "none",
        **manifest.training.recipe,
    }
    curves = [outcome.curve for outcome in (validated, *folds)]
    title = f"Training of {manifest.model_id}"
    Report(title, scope, facts, predictions, summary, curves, by_fold, lab.sample_sheet).write(
        folder.path / REPORT
    )
    figures = {
        "model": manifest.model_id,
        "split": "folds" if folds else "val",
        **summary.to_dict(),
        "folds": by_fold,
        "curve": [epoch.model_dump() for epoch in validated.curve],
    }
    (folder.path / REPORT_FIGURES).write_text(json.dumps(figures) + "\n")
    if lab.sample_sheet is not None:
        (folder.path / SAMPLE_SHEET).write_bytes(images.encode_jpeg(lab.sample_sheet))
    if error := summary.overall["count_mae"]:
        log.info(
            "Its count is out by %.1f a photo (95%% interval %.1f to %.1f).", error.value, *error.interval
        )
    if folds and (accuracy := summary.overall["accuracy"]):
        low, high = (100 * end for end in accuracy.interval)
        log.info(
            "Out-of-fold accuracy %.1f%% (95%% interval %.1f%% to %.1f%%).", 100 * accuracy.value, low, high
        )
