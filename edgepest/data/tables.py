"""A table under its headings, from a CSV file or a workbook."""

import csv
import datetime
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.text import read_text

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv"}
PATH_HEADINGS = (
    *("path", "filepath", "file", "filename", "image", "imagepath", "imagename", "imageid", "photo"),
    *("文件名", "路径", "图片"),
)
LABEL_HEADINGS = ("label", "grade", "class", "severity", "species", "标签", "等级", "类别")
NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "-", "?"})
_MOST_TITLE_ROWS = 20
_MOST_MB = 200

Lines = Iterable[tuple[int, Sequence[object]]]


def _key(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.casefold())


def column(headings: Sequence[str], names: Sequence[str]) -> int | None:
    """Where the first of `names` stands, whatever its case and spacing."""
    keys = [_key(heading) for heading in headings]
    return next((keys.index(name) for name in names if name in keys), None)


@dataclass(frozen=True)
class Row:
    table: Path
    line: int
    cells: Sequence[object]

    def __str__(self) -> str:
        return f"{self.table}, line {self.line}"

    def text(self, index: int | None, dates: bool = False) -> str:
        cell = self.cells[index] if index is not None and index < len(self.cells) else ""
        if isinstance(cell, datetime.date) and not dates:
            raise BadInput(
                f"{self}: the spreadsheet turned a cell into a date. Format it as text and retype it."
            )
        return re.sub(r"^(\d+)[.,]0+$", r"\1", str(cell).strip())  # a spreadsheet's 2.0 is grade 2


def _sheets(path: Path) -> Iterator[Lines]:
    from python_calamine import CalamineError, CalamineWorkbook

    if path.stat().st_size > _MOST_MB * 10**6:
        raise BadInput(f"{path} is over the limit of {_MOST_MB} MB for a table. Check the path.")
    try:
        book = CalamineWorkbook.from_path(path)
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name)
            rows = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:  # a cell merged downward speaks for each of its rows
                    row[left : left + 1] = rows[top][left : left + 1]
            yield enumerate(rows, 1)
    except CalamineError as error:
        raise BadInput(
            f"{path} cannot be read as a workbook ({error}). Save it again, with no password."
        ) from None


def _readings(path: Path) -> Iterator[Lines]:
    """The text under each delimiter."""
    text = read_text(path, _MOST_MB)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        yield ((reader.line_num, cells) for cells in reader)


def read_table(path: Path, heads: Callable[[list[str]], bool], wanted: str) -> tuple[list[str], list[Row]]:
    """The headings that `heads` accepts, and the rows under them that are not empty."""
    if not path.is_file():
        raise BadInput(f"There is no table {path}. Check the path.")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    found: list[tuple[list[str], list[Row]]] = []
    try:
        for lines in _sheets(path) if is_workbook else _readings(path):
            for _, top in islice(lines, _MOST_TITLE_ROWS + 1):
                if heads(headings := [str(cell).strip() for cell in top]):
                    filled = ((n, cells) for n, cells in lines if any(str(cell).strip() for cell in cells))
                    found.append((headings, [Row(path, n, cells) for n, cells in filled if cells != top]))
                    break
            if found and not is_workbook:
                break
    except csv.Error as error:
        raise BadInput(f"{path} cannot be read as CSV ({error}). Save it again from a spreadsheet.") from None
    if not found:
        raise BadInput(f"{path} has no row of headings with {wanted}. Add one above the photos.")
    if len(found) > 1:
        raise BadInput(f"{path} has {len(found)} sheets of photos. Put them on one sheet.")
    return found[0]
