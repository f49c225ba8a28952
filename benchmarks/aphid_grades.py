"""Train, export and score a model on aphid-grades, as docs/results.md reports.

    python benchmarks/aphid_grades.py DATA MODELS compact --minutes 10

DATA holds aphid-grades and aphid-unlabelled. A model that is already in MODELS is not trained or exported
again. This scores the test split, so it is for final models only.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import edgepest
from edgepest.core.folder import ModelFolder
from edgepest.models.catalogue import load_network

GROUPS = ("--group-by", r"^Y\d+")


def command(*arguments: object) -> str:
    words = [sys.executable, "-m", "edgepest", *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def same_label_as_checkpoint(folder: ModelFolder, photos: list[Path]) -> dict[str, str]:
    framing, labels = folder.manifest.framing, folder.manifest.labels
    scores = load_network(folder).score(np.stack([framing.whole_input(path.read_bytes()) for path in photos]))
    counts = {}
    for backend, precision in [("onnxruntime", "fp32"), ("openvino", "fp32"), ("openvino", "int8")]:
        grader = edgepest.load(folder.path, backend, precision).with_any_picture()
        same = sum(
            grader.grade(path).label == labels[i] for path, i in zip(photos, scores.argmax(1), strict=True)
        )
        counts[f"{backend} {precision}"] = f"{same} of {len(photos)}"
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("name")
    parser.add_argument("--minutes", default="10")
    asked = parser.parse_args()
    grades, model = asked.data / "aphid-grades", asked.models / asked.name
    if not model.exists():
        command("train", grades, *GROUPS, "--model", asked.name, "--minutes", asked.minutes, "--out", model)
    if not ModelFolder.open(model).has("int8-cpu"):
        command("export", model, grades, "--unlabelled", asked.data / "aphid-unlabelled")
    folder = ModelFolder.open(model)
    result = {
        **folder.manifest.model_dump(mode="json", include={"training"}),
        "test": json.loads(command("eval", model, grades, *GROUPS, "--json")),
        "same_label_as_checkpoint": same_label_as_checkpoint(folder, sorted(grades.glob("test/*/*.jpg"))),
    }
    path = Path(__file__).parent / "results" / f"{asked.name}.json"
    path.write_text(json.dumps(result, indent=1) + "\n")
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main()
