"""Photos in a folder for each label, with or without a folder for each split."""

from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.images import PHOTO_SUFFIXES
from edgepest.core.labels import are_grade_words
from edgepest.core.listing import files_under
from edgepest.data.photos import Photo, split_named


def read_class_folders(root: Path) -> list[Photo]:
    paths = files_under(root, PHOTO_SUFFIXES)
    if not paths:
        raise BadInput(
            f"{root} holds no photos. Put them in a folder for each label, or give a CSV of labels."
        )
    names = [path.relative_to(root).parts for path in paths]
    while all(len(parts) > 2 and parts[0] == names[0][0] and not split_named(parts[0]) for parts in names):
        names = [parts[1:] for parts in names]  # unzipping often wraps a set in one more folder
    has_splits = any(len(parts) > 1 and split_named(parts[0]) for parts in names)
    photos = []
    for path, parts in zip(paths, names, strict=True):
        split = split_named(parts[0]) if has_splits else None
        if len(parts) < 2 + has_splits or (has_splits and not split):
            layout = "SPLIT/LABEL/photo, where SPLIT is train, val or test" if has_splits else "LABEL/photo"
            raise BadInput(f"{path} has no label. Move it out, or arrange {root} as {layout}.")
        if not has_splits and len(parts) > 2:
            split = split_named(parts[1])  # LABEL/SPLIT/photo
        photos.append(Photo(path, "/".join(parts), parts[has_splits].strip(), split))
    inner = [
        {p.name.split("/")[-2] for p in photos if p.label == label} for label in {p.label for p in photos}
    ]
    if (
        not has_splits
        and len(inner) > 1
        and all(len(found) > 1 and are_grade_words(found) for found in inner)
    ):
        raise BadInput(
            f"{root} has folders of grades inside {', '.join(sorted({p.label for p in photos})[:3])}. "
            "Name those train, val and test, or list the photos in a table."
        )
    return photos
