"""YOLO: a text file for each photo, beside it or under `labels` in place of `images`."""

import logging
import math
import re
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.text import read_text
from edgepest.data.boxes.marks import Marked, listed_splits
from edgepest.data.boxes.yolo_yaml import describe_set
from edgepest.data.finder import PhotoFinder
from edgepest.data.photos import Box, split_named

log = logging.getLogger(__name__)

_MOST_MB = 20


def _box(line: str, where: str) -> Box:
    category, *words = line.replace(",", ".").split()
    try:
        numbers = [float(word) for word in words]
        category = str(int(float(category)))
    except (ValueError, OverflowError):
        numbers = []
    if (
        len(numbers) < 2
        or len(numbers) == 3
        or not all(math.isfinite(n) and -0.5 <= n <= 2 for n in numbers[:4])
    ):
        raise BadInput(f"{where} is not a YOLO box. Write: class, x, y, width and height, from 0 to 1.")
    if len(numbers) >= 6 and len(numbers) % 2 == 0:  # an outline
        xs, ys = numbers[::2], numbers[1::2]
        numbers = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
    x, y, width, height, *_ = [*numbers, 0.0, 0.0]
    return Box(category, x, y, width, height, relative=True)


def _has_boxes(lines: list[str]) -> bool:
    return any(re.match(r"\s*\d+(\.0+(e\+00)?)?\s+[\d.]+\S*\s+[\d.]", line) for line in lines)


def read_yolo(texts: list[Path], photos: list[Path], root: Path) -> list[Marked]:
    def key(path: Path) -> str:
        name = path.relative_to(root).with_suffix("").as_posix().casefold()
        return re.sub(r"(^|/)(images|labels)(?=/)", r"\1*", name)

    by_key = {key(text): text for text in texts}
    if not (paired := {photo: by_key[key(photo)] for photo in photos if key(photo) in by_key}):
        return []
    lines = {photo: read_text(text, _MOST_MB).splitlines() for photo, text in paired.items()}
    if not any(map(_has_boxes, lines.values())):
        return []  # captions or notes
    others, box_folders = set(texts) - set(paired.values()), {text.parent for text in paired.values()}
    for text in sorted(text for text in others if text.parent in box_folders and not split_named(text.stem)):
        if _has_boxes(read_text(text, _MOST_MB).splitlines()):
            raise BadInput(f"{text} has boxes, and no photo of the same name. Rename it, or remove it.")
    # A whole folder with no text files is unlabelled, not clean.
    folders = {photo.parent for photo in paired}
    if bare := [photo for photo in photos if photo.parent in folders and photo not in paired]:
        log.info(
            "%d photos, such as %s, have no text file, which in YOLO means no insects.", len(bare), bare[0]
        )
    described = describe_set(root)
    splits = listed_splits(others, PhotoFinder(root)) | described.splits(photos)
    marked = []
    for photo in (photo for photo in photos if photo.parent in folders):
        numbered = enumerate(lines.get(photo, []), 1)
        boxes = (_box(line, f"{paired[photo]}, line {n},") for n, line in numbered if line.strip())
        named = tuple(box._replace(category=described.names.get(box.category, box.category)) for box in boxes)
        marked.append(Marked(photo, named, splits.get(photo)))
    return marked
