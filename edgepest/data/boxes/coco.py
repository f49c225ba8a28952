"""COCO: one JSON file for many photos."""

import json
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from edgepest.core.errors import BadInput
from edgepest.core.settings import describe
from edgepest.core.text import read_text
from edgepest.data.boxes.marks import Marked, split_in
from edgepest.data.finder import PhotoFinder
from edgepest.data.photos import Box

_MOST_MB = 2000


class _Item(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)


class _Image(_Item):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Item):
    id: str
    name: str


class _Annotation(_Item):
    image_id: str
    category_id: str = "0"
    bbox: list[float] = []
    keypoints: list[float] = []
    point: list[float] = []
    iscrowd: bool = False


class _Coco(_Item):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def _parsed(path: Path) -> _Coco | None:
    """None for JSON of another kind."""
    text = read_text(path, _MOST_MB)
    if '"images"' not in text and '"annotations"' not in text:
        return None
    try:
        content = json.loads(text)
        return _Coco.model_validate(content) if {"images", "annotations"} <= set(content) else None
    except ValidationError as error:
        raise BadInput(f"{path} is not valid COCO ({describe(error)}). Export it again.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"{path} is cut off or is not JSON ({error}). Export it again.") from None


def _box(mark: _Annotation, category: str, path: Path) -> Box:
    if mark.iscrowd:
        raise BadInput(f"{path} marks a crowd in image {mark.image_id}, which has no count. Box each insect.")
    if len(mark.bbox) == 4:
        left, top, width, height = mark.bbox
        return Box(category, left + width / 2, top + height / 2, width, height)
    if len(point := mark.point or mark.keypoints) < 2:
        raise BadInput(f"{path} has an annotation of image {mark.image_id} with no bbox or point. Add one.")
    return Box(category, point[0], point[1], 0, 0)


def _located(name: str, table: Path, split: str | None, beside: PhotoFinder, anywhere: PhotoFinder) -> Path:
    """Splits often reuse names, so look beside the file first and then in the split's own folder."""
    found = beside.matches(name) or anywhere.matches(name)
    if len(found) > 1:
        found = [path for path in found if split_in(Path(anywhere.name(path)).parts[:-1]) == split]
    return found[0] if len(found) == 1 else anywhere.find(name, table)


def read_coco(files: list[Path], root: Path) -> list[Marked]:
    anywhere, marked = PhotoFinder(root), []
    for path in files:
        if not (coco := _parsed(path)):
            continue
        names, boxes = {category.id: category.name for category in coco.categories}, defaultdict(list)
        for mark in coco.annotations:
            boxes[mark.image_id].append(_box(mark, names.get(mark.category_id, mark.category_id), path))
        if strays := boxes.keys() - {image.id for image in coco.images}:
            raise BadInput(
                f"{path} has boxes for image {min(strays)}, which it does not list. Export it again."
            )
        if len({image.id for image in coco.images}) < len({(i.id, i.file_name) for i in coco.images}):
            raise BadInput(f"{path} gives two images one id, so their boxes are mixed. Export it again.")
        split, beside = split_in(path.relative_to(root).parts), PhotoFinder(path.parent)
        for image in coco.images:
            photo = _located(image.file_name, path, split, beside, anywhere)
            size = (image.width, image.height) if image.width and image.height else None
            marked.append(
                Marked(photo, tuple(box._replace(marked_on=size) for box in boxes[image.id]), split)
            )
    return marked
