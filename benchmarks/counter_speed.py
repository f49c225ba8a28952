"""The counter's time for a real photo, and for a 1080p frame of real photos, as docs/speed.md reports.

python benchmarks/counter_speed.py MODEL DATA/aphid-unlabelled
"""

import json
import sys
from pathlib import Path

import numpy as np

import edgepest
from edgepest.core import images


def main(model: str, folder: str) -> None:
    grader = edgepest.load(model)
    photos = [images.decode(path.read_bytes()) for path in sorted(Path(folder).glob("*.jpg"))[:300]]
    rows = [np.hstack(photos[start : start + 3]) for start in range(0, len(photos), 3)]
    frames = [np.vstack(rows[start : start + 2])[:1080] for start in range(0, len(rows), 2)]
    for name, pictures in (("640×640", photos), ("1080p", frames)):
        readings = [reading for reading in map(grader.grade, pictures) if reading.label]
        times = np.median([(reading.inference_ms, reading.latency_ms) for reading in readings], 0).round(1)
        ran = {
            "picture": name,
            "backend": grader.backend,
            "precision": grader.precision,
            "graded": len(readings),
        }
        print(json.dumps({**ran, "inference_p50_ms": times[0], "latency_p50_ms": times[1]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
