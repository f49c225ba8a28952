"""A student of the counter beside the same network untaught, over three seeds, for docs/results.md.

    python benchmarks/students.py DATA MODELS

MODELS holds `counter`. This scores the test split, so it is for final settings only.
"""

import json
import sys
from pathlib import Path

from aphid_grades import GROUPS, command

EPOCHS = 12


def main(data: Path, models: Path) -> None:
    grades = data / "aphid-grades"
    starts = {
        "student": ("distill", models / "counter", grades, "--unlabelled", data / "aphid-unlabelled"),
        "untaught": ("train", grades),
    }
    for seed in range(3):
        for name, start in starts.items():
            if not (out := models / f"{name}-{seed}").exists():
                command(*start, *GROUPS, "--epochs", EPOCHS, "--seed", seed, "--out", out)
            scores = json.loads(command("eval", out, grades, *GROUPS, "--json"))
            print(json.dumps({"name": out.name, **scores}), flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
