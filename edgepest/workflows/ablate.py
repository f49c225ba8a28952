"""Each paper's ablations and baselines, trained alike and scored on the same photos."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from edgepest.bench.cost import cost_of
from edgepest.core import images
from edgepest.core.errors import BadInput
from edgepest.core.folder import SAMPLE_SHEET
from edgepest.evaluation.intervals import mean_interval
from edgepest.evaluation.summary import summarise
from edgepest.models.catalogue import APHID, HYPEST, PAPER_INPUT, Architecture
from edgepest.training.recipe import GAN_SHARE
from edgepest.workflows.plan import Plan
from edgepest.workflows.trials import Lab, Trial

log = logging.getLogger(__name__)

_TEST_SHARE = 0.2
_FIGURES = ("accuracy", "macro_precision", "macro_recall", "macro_f1", "quadratic_kappa")


@dataclass(frozen=True)
class Row:
    model: str
    paper_accuracy: float | None = None
    gan: bool = False
    pretrained: bool = True


STUDIES = {
    APHID: {
        "cnn": Row("aphid-cnn", 0.7311),
        "cnn+gan": Row("aphid-cnn", 0.7856, gan=True),
        "cnn+gcsa": Row("aphid-cnn-gcsa", 0.8012),
        "cnn+gcsa+gan": Row("aphid-cnn-gcsa", 0.8245, gan=True),
        "cnn+swin": Row("aphid-cnn-swin", 0.8423),
        "cnn+swin+gcsa": Row(APHID, 0.8679),
        "cnn+swin+gcsa+gan": Row(APHID, 0.8911, gan=True),
        "resnet-152": Row("resnet152.a1h_in1k", 0.7218),
        "efficientnet-v2": Row("tf_efficientnetv2_s.in21k_ft_in1k", 0.7204),
        "mobilenet-v3": Row("mobilenetv3_large_100.ra_in1k", 0.7328),
        "vit": Row("vit_base_patch16_224.augreg2_in21k_ft_in1k", 0.8106),
        "swin": Row("swin_tiny_patch4_window7_224.ms_in1k", 0.8257),
    },
    HYPEST: {
        "cnn": Row("hypest-cnn", 0.91),
        "cnn+attention": Row("hypest-cnn-attention", 0.93),
        "vit-tiny": Row("vit_tiny_patch16_224", 0.89, pretrained=False),
        "cnn+attention+vit": Row(HYPEST, 0.95),
    },
}


def choose_rows(paper: str, names: Sequence[str]) -> dict[str, Row]:
    """Rows of the paper by name, and any other model, with `+gan` if it is to have one."""
    rows = {}
    for name in names or STUDIES[paper]:
        rows[name] = STUDIES[paper].get(name) or Row(name.removesuffix("+gan"), gan=name.endswith("+gan"))
        try:
            Architecture.named(rows[name].model)
        except BadInput:
            raise BadInput(
                f"There is no row {name}. Use a model's name or: {', '.join(STUDIES[paper])}."
            ) from None
    return rows


def _varied(trial: Trial, row: Row, plan: Plan) -> Trial:
    return replace(
        trial,
        architecture=Architecture.named(row.model, plan.swin_weights),
        pretrained=plan.pretrained if row.pretrained and plan.pretrained else None,
        recipe=trial.recipe.changed(gan_share=(trial.recipe.gan_share or GAN_SHARE) if row.gan else 0.0),
    )


def ablate(plan: Plan, rows: dict[str, Row], lab: Lab) -> Iterator[dict[str, Any]]:
    """A result for each row. Without folds it is on the test split, which is drawn if there is none."""
    recipe = plan.recipe()
    if not plan.folds and not lab.photos.has_test:
        recipe = recipe.changed(test_share=recipe.test_share or _TEST_SHARE)
    plan = replace(plan, size=PAPER_INPUT)
    trials = plan.fold_trials(lab.photos, recipe) or [plan.trial(lab.photos, recipe)]
    first_right = None
    for name, row in rows.items():
        log.info("Row %s", name)
        result: dict[str, Any] = {"row": name, "model": row.model, "paper_accuracy": row.paper_accuracy}
        try:
            varied = [_varied(trial, row, plan) for trial in trials]
            outcomes = lab.run_all(varied)
        except BadInput as error:  # weights that cannot be had, or a run that diverged, spoil no other row
            log.warning("%s", error)
            yield result | {"error": str(error)}
            continue
        if lab.sample_sheet is not None:
            (lab.folder / SAMPLE_SHEET).write_bytes(images.encode_jpeg(lab.sample_sheet))
        predictions = lab.pooled(outcomes)
        figures, right = summarise(predictions).to_dict(), (predictions.answers == predictions.truth) * 1.0
        first_right = right if first_right is None else first_right
        yield {
            **result,
            "images": len(right),
            "epochs": sum(outcome.curve[-1].epoch for outcome in outcomes) / len(outcomes),
            **{key: figures[key] for figure in _FIGURES for key in (figure, f"{figure}_interval")},
            "gain": float((right - first_right).mean()),
            "gain_interval": mean_interval(right - first_right, predictions.family),
            **asdict(cost_of(varied[0].architecture, len(predictions.labels), PAPER_INPUT)),
        }
