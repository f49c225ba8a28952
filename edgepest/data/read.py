"""Open DATA, whichever way it is kept."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.images import PHOTO_SUFFIXES
from edgepest.core.labels import are_grade_words, folded
from edgepest.core.listing import files_under, is_litter
from edgepest.data.archive import unzipped
from edgepest.data.boxes.graded import find_marks, graded
from edgepest.data.class_folders import read_class_folders
from edgepest.data.label_table import read_label_table
from edgepest.data.photos import TEST, TRAIN, DataSpec, Photo, split_named
from edgepest.data.tables import TABLE_SUFFIXES


def _label_table(folder: Path) -> Path | None:
    named = [table for table in _tables(folder) if table.stem.casefold() == "labels"]
    if len(named) > 1:
        raise BadInput(f"{folder} has both {named[0].name} and {named[1].name}. Give the one to read.")
    return named[0] if named else None


def _unwrapped(folder: Path) -> Path:
    """Zipping often wraps a set in one more folder."""
    while len(entries := [e for e in folder.iterdir() if not is_litter(e.name)]) == 1 and entries[0].is_dir():
        if split_named(entries[0].name):
            break
        folder = entries[0]
    return folder


def _folders_are_labels(photos: list[Photo], data: DataSpec) -> bool:
    """Whether to go by the folders of a set that has boxes too."""
    found = {folded(photo.label) for photo in photos}
    expected = {folded(label) for label in (*(data.grades or []), *data.renamed)}
    return len(found) > 1 and (data.classes or found <= expected or are_grade_words(found))


def _read_folder(folder: Path, data: DataSpec, zipped: bool) -> list[Photo]:
    if table := _label_table(_unwrapped(folder)):
        return read_label_table(table)
    try:
        photos, fault = read_class_folders(folder), None
    except BadInput as error:
        photos, fault = [], error
    if _folders_are_labels(photos, data):
        return photos
    root, marked = find_marks(folder)
    if marked:
        return graded(marked, root, data.counting)
    if len({photo.label for photo in photos}) < 2 and (tables := _tables(_unwrapped(folder))):
        if zipped and len(tables) == 1:
            return read_label_table(tables[0])
        raise BadInput(
            f"{data.path} has no folder for each label. If {tables[0]} lists them, give that file."
        )
    if fault:
        raise fault
    return photos


def _read(data: DataSpec) -> list[Photo]:
    path, suffix = data.path, data.path.suffix.lower()
    if path.is_dir():
        photos = _read_folder(path, data, zipped=False)
        is_test = not any(photo.split for photo in photos) and _lies_in_test(path)
        return [replace(photo, split=TEST) for photo in photos] if is_test else photos
    if not path.exists():
        raise BadInput(f"There is nothing at {path}. Give a folder or zip of labelled photos, or a table.")
    if suffix == ".zip":
        return _read_folder(_unwrapped(unzipped(path)), data, zipped=True)
    if suffix in (".yaml", ".yml"):  # YOLO's, which stands at the top of its set
        return _read_folder(path.parent, data, zipped=False)
    if suffix != ".json":
        return read_label_table(path)
    root, marked = find_marks(path)
    if not marked:
        raise BadInput(f"{path} is not a COCO file with images and annotations. Export it as COCO.")
    return graded(marked, root, data.counting)


def read_ungrouped(data: DataSpec) -> list[Photo]:
    """With only the groups that a table declares."""
    renamed = {folded(theirs): ours for theirs, ours in data.renamed.items()}
    return _one_spelling([replace(p, label=renamed.get(folded(p.label), p.label)) for p in _read(data)])


def read_photos(data: DataSpec) -> list[Photo]:
    return grouped(read_ungrouped(data), data.group_by)


def _with_its_copies(photo: Photo) -> Photo:
    """Roboflow's exports hold altered copies of each photo."""
    original = re.match(r"(.+)\.rf\.\w{16,}$", photo.path.stem)
    label = photo.label if photo.boxes is None else ""  # class folders often reuse names
    return replace(photo, group=label + original[1]) if original and not photo.group else photo


def _lies_in_test(folder: Path) -> bool:
    """Whether it is a set's test split, or a folder in one. The name alone is too common to go by."""
    return any(
        split_named(place.name) == TEST and any(split_named(p.name) == TRAIN for p in place.parent.iterdir())
        for place in (folder.resolve(), folder.resolve().parent)
    )


def read_frames(folder: Path, group_by: str | None = None) -> list[Photo]:
    """Pictures at any depth, with an empty label. Those in a test folder are marked as such."""
    all_test, frames = _lies_in_test(folder), []
    for path in files_under(folder, PHOTO_SUFFIXES):
        name = path.relative_to(folder)
        in_test = all_test or TEST in map(split_named, name.parts)
        group = group_by and loose_group(name.as_posix(), group_by)
        frames.append(_with_its_copies(Photo(path, name.as_posix(), "", TEST if in_test else None, group)))
    return frames


def read_photos_or_frames(data: DataSpec) -> list[Photo]:
    """Also accept a folder of pictures with no labels."""
    if data.path.is_dir() and not _label_table(data.path) and not find_marks(data.path)[1]:
        frames = read_frames(data.path)
        paths = (frame.name.split("/") for frame in frames)
        if any(len(parts) < 2 + bool(split_named(parts[0])) for parts in paths):
            return frames
    return read_photos(data)


def _tables(folder: Path) -> list[Path]:
    tables = (path for path in folder.iterdir() if path.suffix.lower() in TABLE_SUFFIXES)
    return sorted(path for path in tables if not is_litter(path.name) and not path.name.startswith("~$"))


def _one_spelling(photos: list[Photo]) -> list[Photo]:
    """`Mild` and `mild` are one label, under its commonest spelling."""
    # macOS stores an accent apart from its letter, and a Chinese keyboard types wide digits.
    photos = [replace(photo, label=unicodedata.normalize("NFKC", photo.label)) for photo in photos]
    spelling: dict[str, str] = {}
    for label, _ in Counter(photo.label for photo in photos).most_common():
        spelling.setdefault(folded(label), label)
    return [replace(photo, label=spelling[folded(photo.label)]) for photo in photos]


def _group(match: re.Match[str]) -> str:
    return "/".join(match.groups("")) or match[0]


def loose_group(name: str, pattern: str) -> str | None:
    """Of a photo from another set, which the pattern may miss. `a.jpg` is of one group with `a_1.jpg`."""
    texts = (Path(name).stem, Path(name).name, name)
    return next((_group(match) for text in texts if (match := re.search(pattern, text))), None)


def grouped(photos: list[Photo], pattern: str | None) -> list[Photo]:
    """Group by what the pattern captures in the file's name or, if it misses any, in the path."""
    if not pattern:
        return list(map(_with_its_copies, photos))
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise BadInput(f"--group-by '{pattern}' is not a regular expression: {error}.") from None
    if any(photo.group for photo in photos):
        raise BadInput("The table already has a group column. Remove it, or leave out --group-by.")
    matches = [regex.search(photo.path.name) for photo in photos]
    if not all(matches):
        matches = [regex.search(photo.name) for photo in photos]
    found = []
    for photo, match in zip(photos, matches, strict=True):
        if match is None:
            raise BadInput(f"--group-by '{pattern}' does not match {photo.name}. It must match every photo.")
        found.append(replace(photo, group=_group(match)))
    return found
