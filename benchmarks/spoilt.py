"""How often a counter is sure of too low a grade on spoilt pictures, as docs/results.md reports.

    python benchmarks/spoilt.py COUNTER DATA/aphid-unlabelled

Each reading is compared with the same model's on the photo as it was.
"""

import io
import json
import sys
from pathlib import Path

import av
import cv2
import numpy as np

import edgepest
from edgepest.core import images
from edgepest.core.images import Pixels
from edgepest.core.manifest import DetailLimits


def compressed(photos: list[Pixels], crf: int) -> list[Pixels]:
    """Every frame is another photo, which is the hardest case for a codec."""
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", 25, options={"crf": str(crf), "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = photos[0].shape[:2]
        for photo in photos:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(photo, format="bgr24")))
        container.mux(stream.encode())
    file.seek(0)
    return [frame.to_ndarray(format="bgr24") for frame in av.open(file).decode(video=0)]


def smeared(photo: Pixels, pixels: int, rng: np.random.Generator) -> Pixels:
    line = np.zeros((pixels, pixels), np.float32)
    line[pixels // 2] = 1
    line = cv2.warpAffine(
        line, cv2.getRotationMatrix2D((pixels // 2,) * 2, rng.uniform(0, 180), 1), line.shape
    )
    noise = rng.normal(0, 1.5, (*photo.shape[:2], 1))
    return np.clip(cv2.filter2D(photo, -1, line / line.sum()) + noise, 0, 255).astype(np.uint8)


def main(model: str, folder: str) -> None:
    photos = [images.decode(path.read_bytes()) for path in sorted(Path(folder).glob("*.jpg"))[1::4]]
    checked, unchecked, rng = edgepest.load(model), edgepest.load(model), np.random.default_rng(0)
    none = DetailLimits(colour=0, texture=0, crispness=0)
    unchecked.manifest = unchecked.manifest.model_copy(update={"detail_limits": none})
    kinds = {
        "as taken": photos,
        **{f"H.264 at CRF {crf}": compressed(photos, crf) for crf in (23, 30, 36)},
        **{f"smeared by {n} pixels": [smeared(photo, n, rng) for photo in photos] for n in (5, 9, 15)},
        "tinted grey": [(photo.mean(2, keepdims=True) * [1, 0.95, 1]).astype(np.uint8) for photo in photos],
    }
    labels = checked.manifest.labels
    grades = [labels.index(checked.grade(photo).label or labels[0]) for photo in photos]
    for kind, pictures in kinds.items():
        row: dict[str, object] = {"kind": kind, "pictures": len(pictures)}
        for name, grader in (("checked", checked), ("unchecked", unchecked)):
            sure = [
                (r, grade)
                for r, grade in zip(map(grader.grade, pictures), grades, strict=True)
                if r.status == "ok"
            ]
            row[name] = {"ok": len(sure), "too_low": sum(labels.index(r.label) < grade for r, grade in sure)}
        print(json.dumps(row))


if __name__ == "__main__":
    main(*sys.argv[1:])
