"""Photos graded by how many boxes they have."""

import logging
from collections import Counter
from pathlib import Path

from edgepest.core.counting import Counting
from edgepest.core.errors import BadInput
from edgepest.core.images import PHOTO_SUFFIXES
from edgepest.core.labels import folded
from edgepest.core.listing import files_under
from edgepest.data.boxes.coco import read_coco
from edgepest.data.boxes.marks import Marked, split_in
from edgepest.data.boxes.voc import read_voc
from edgepest.data.boxes.yolo import read_yolo
from edgepest.data.finder import PhotoFinder
from edgepest.data.photos import Photo

log = logging.getLogger(__name__)

EVERY_CATEGORY = "all"


def find_marks(data: Path) -> tuple[Path, list[Marked]]:
    """The set's folder and its marked photos, of which there are none if it has no annotations."""
    if data.is_file():
        root = data.parent.parent if data.parent.name.casefold() == "annotations" else data.parent
        return root, read_coco([data], root)
    files = files_under(data, PHOTO_SUFFIXES | {".json", ".xml", ".txt"})
    json, xml, text = ([f for f in files if f.suffix.lower() == kind] for kind in (".json", ".xml", ".txt"))
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    marked = read_coco(json, data) or read_voc(xml, text, photos, data) or read_yolo(text, photos, data)
    if marked and (bare := sorted(set(photos) - {item.path for item in marked})):
        log.warning("Left out %d photos, such as %s, that the annotations do not cover.", len(bare), bare[0])
    return data, marked


def _counted(marked: list[Marked], category: str | None, root: Path) -> set[str]:
    found = Counter(folded(box.category) for item in marked for box in item.boxes)
    if category == EVERY_CATEGORY or (category is None and len(found) < 2):
        return set(found)
    if category is None or (found and folded(category) not in found):
        kinds = ", ".join(f"{name} ({count})" for name, count in found.most_common(20))
        raise BadInput(
            f"The boxes in {root} are of {kinds}. Say which to count with --count NAME, or --count all."
        )
    return {folded(category)}


def graded(marked: list[Marked], root: Path, counting: Counting) -> list[Photo]:
    counted, finder = _counted(marked, counting.category, root), PhotoFinder(root)
    photos: dict[Path, Photo] = {}
    for item in marked:
        boxes, name = (
            tuple(box for box in item.boxes if folded(box.category) in counted),
            finder.name(item.path),
        )
        if item.path in photos and photos[item.path].boxes != boxes:
            raise BadInput(
                f"{item.path} is annotated twice, with different boxes. Remove one annotation file."
            )
        split = (
            item.split or split_in(name.split("/")[:-1]) or (item.path in photos and photos[item.path].split)
        )
        photos[item.path] = Photo(
            item.path,
            name,
            counting.grade(len(boxes)),
            split or None,
            boxes=boxes,
        )
    limits = ", ".join(
        f"{grade} from {n}" for grade, n in zip(counting.names[1:], counting.limits, strict=True)
    )
    log.info("Photos are graded by their boxes: %s.", limits)
    return list(photos.values())
