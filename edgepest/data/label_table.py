"""Photos listed in a table: `path` and `label`, and optionally `split` and `group`."""

import logging
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.data.finder import PhotoFinder
from edgepest.data.photos import Photo, split_named
from edgepest.data.tables import LABEL_HEADINGS, NO_VALUE, PATH_HEADINGS, Row, column, read_table

log = logging.getLogger(__name__)


def _split_column(headings: list[str], rows: list[Row]) -> int | None:
    """By its heading, or else by its holding nothing but the names of splits."""

    def holds_splits(at: int) -> bool:
        values = {row.text(at, dates=True) for row in rows} - {""}
        return bool(values) and all(map(split_named, values))

    named = column(headings, ("split", "subset", "set"))
    return next(filter(holds_splits, range(len(headings))), None) if named is None else named


def _label_column(table: Path, headings: list[str]) -> int | None:
    if column(headings, ("xmin", "xcenter", "bbox")) is not None:
        raise BadInput(f"{table} has a row for each box. Export the boxes as COCO, YOLO or VOC.")
    several = sum(column([heading], LABEL_HEADINGS) is not None for heading in headings) > 1
    if several and column(headings, ("label",)) is None:
        raise BadInput(f"{table} has more than one column of labels. Head the one to learn 'label'.")
    return column(headings, LABEL_HEADINGS)


def read_label_table(table: Path) -> list[Photo]:
    headings, rows = read_table(
        table,
        lambda cells: None not in [column(cells, names) for names in (PATH_HEADINGS, LABEL_HEADINGS)],
        "'path' and 'label'",
    )
    columns = column(headings, PATH_HEADINGS), _label_column(table, headings), _split_column(headings, rows)
    grouped, finder, photos = column(headings, ("group", "分组")), PhotoFinder(table.parent), []
    if grouped is None and (kin := column(headings, ("plant", "plantid", "day", "date", "plot"))) is not None:
        log.warning("If '%s' names related photos, head it 'group' to keep them in one split.", headings[kin])
    for row in rows:
        (name, label, split), group = map(row.text, columns), row.text(grouped, dates=True).casefold()
        if not (name or label):  # a note beside the table
            continue
        if not name or label.casefold() in NO_VALUE - {"-"}:
            raise BadInput(f"{row}, has no {'label' if name else 'path'}. Fill it in or delete the row.")
        if split and not split_named(split):
            raise BadInput(f"{row}: '{split}' is not a split. Use train, val or test.")
        name = finder.name(path := finder.find(name, row))
        in_folders = map(split_named, Path(name).parts[:-1] if columns[2] is None and name[0] != "/" else ())
        side = split_named(split) or next(filter(None, in_folders), None)
        photos.append(Photo(path, name, label, side, None if group in NO_VALUE else group))
    if not photos:
        raise BadInput(f"{table} lists no photos. Add a row for each one.")
    return photos
