"""Cross-validate the counter on the training photos and on their graded quarters, for docs/results.md.

    python benchmarks/counter_folds.py DATA

DATA holds aphid-photos, aphid-grades and aphid-unlabelled. No test photo is scored.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from edgepest.core import images
from edgepest.core.progress import silent
from edgepest.data.photos import TEST, DataSpec, label_indices
from edgepest.data.read import read_photos
from edgepest.evaluation.predictions import Predictions
from edgepest.evaluation.summary import summarise
from edgepest.training.examples import Examples
from edgepest.workflows.plan import Plan
from edgepest.workflows.training_set import rows_of
from edgepest.workflows.trials import Lab, Outcome


def main(data: Path, scratch: Path) -> None:
    plan = Plan(
        data=DataSpec(data / "aphid-photos"),
        model="counter",
        folds=3,
        epochs=30,
        unlabelled=data / "aphid-unlabelled",
    )
    lab = Lab.alone(plan.gathered(silent), scratch, silent)
    quarters, labels = read_photos(DataSpec(data / "aphid-grades", group_by=r"^Y\d+")), lab.photos.labels
    outcomes, scored, scores = [], [], []
    for trial in plan.fold_trials(lab.photos, plan.recipe()):
        (trainer, state), rows = lab.fit(trial), rows_of(trial.sides, TEST)
        outcomes.append(Outcome.of(trainer, state, lab.examples(trial, TEST), rows))
        names = {lab.photos.items[row].photo.path.name[:5] for row in rows}
        held = [quarter for quarter in quarters if quarter.group in names]
        pictures = [trial.framing.reduced(images.decode(quarter.path.read_bytes())) for quarter in held]
        scores.append(
            trainer.scores(Examples([*map(images.swap_channels, pictures)], np.zeros(len(held), int)))
        )
        scored += held
    family = np.unique([quarter.group for quarter in scored], return_inverse=True)[1]
    truth = np.array(label_indices(scored, labels))
    graded = Predictions("grades", labels, scored, truth, np.concatenate(scores), family)
    for name, predictions in {"aphid-photos": lab.pooled(outcomes), "aphid-grades": graded}.items():
        print(json.dumps({"data": name, **summarise(predictions).to_dict()}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
