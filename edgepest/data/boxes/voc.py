"""Pascal VOC: an XML file for each photo."""

import math
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from edgepest.core.errors import BadInput
from edgepest.core.text import read_text
from edgepest.data.boxes.marks import Marked, listed_splits
from edgepest.data.finder import PhotoFinder
from edgepest.data.photos import Box

_MOST_MB = 20


def _box(mark: ElementTree.Element, path: Path) -> Box:
    is_point = mark.find("bndbox") is None
    tags = (
        ["point/x", "point/y"] * 2 if is_point else [f"bndbox/{n}" for n in ("xmin", "ymin", "xmax", "ymax")]
    )
    try:
        left, top, right, bottom = (float(mark.findtext(tag, "")) for tag in tags)
        if not math.isfinite(left + top + right + bottom):
            raise ValueError
    except ValueError:
        raise BadInput(f"{path} has an object with no numbers for its box. Export it again.") from None
    name = mark.findtext("name", "").strip()
    return Box(name, (left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top))


def _size(tree: ElementTree.Element) -> tuple[float, float] | None:
    width, height = (tree.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
    return (
        (int(width), int(height))
        if width.isdecimal() and height.isdecimal() and int(width) * int(height)
        else None
    )


def _photo_of(path: Path, named: list[Path]) -> Path:
    """By the XML file's own name, since the name inside goes stale. The nearest, if splits reuse names."""
    shared = [sum(map(str.__eq__, path.parts[:-1], photo.parts[:-1])) for photo in named]
    nearest = [photo for photo, count in zip(named, shared, strict=True) if count == max(shared)]
    if len(nearest) != 1:
        found = f"could be for {nearest[0]} or {nearest[1]}" if nearest else "has no photo of the same name"
        raise BadInput(f"{path} {found}. Put it beside its photo, or remove it.")
    return nearest[0]


def read_voc(files: list[Path], texts: list[Path], photos: list[Path], root: Path) -> list[Marked]:
    by_stem, marked = defaultdict(list), []
    for photo in photos:
        by_stem[photo.stem.casefold()].append(photo)
    splits = listed_splits(
        (t for t in texts if t.parent.name in ("Main", "ImageSets") and files), PhotoFinder(root)
    )
    for path in files:
        try:
            tree = ElementTree.fromstring(read_text(path, _MOST_MB).lstrip())
        except ElementTree.ParseError as error:
            raise BadInput(f"{path} is cut off or is not XML ({error}). Export it again.") from None
        if tree.tag == "annotation":
            photo = _photo_of(path, by_stem[path.stem.casefold()])
            size = _size(tree)
            boxes = tuple(_box(mark, path)._replace(marked_on=size) for mark in tree.findall("object"))
            marked.append(Marked(photo, boxes, splits.get(photo)))
    return marked
