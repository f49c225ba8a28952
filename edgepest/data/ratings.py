"""People's gradings: a column for each rater, or a row for each grading."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.labels import folded
from edgepest.data.finder import PhotoFinder
from edgepest.data.tables import LABEL_HEADINGS, NO_VALUE, PATH_HEADINGS, Row, column, read_table

log = logging.getLogger(__name__)

_TRUTH = ("truth", "true", "truelabel", "truegrade", "trueclass", "groundtruth", "reference", "actual")
_RATER = ("rater", "grader", "person")
_GIVEN = ("rating", "grade", "等级")
_NOT_RATERS = (
    *("split", "group", "id", "no", "date", "day", "plant", "leaf", "plot", "block", "rep", "replicate"),
    *("note", "notes", "comment", "comments", "remark", "remarks", "备注", "序号"),
)


@dataclass(frozen=True)
class Ratings:
    """Grades are indices into the model's labels, by photo."""

    groups: dict[Path, str | None]
    truth: dict[Path, int]
    by_rater: dict[str, dict[Path, int]]


def _gradings(headings: list[str], rows: list[Row]) -> Iterator[tuple[Row, str | None, str]]:
    """Each grade as written, with its rater, or None for the truth."""
    rater = column(headings, _RATER)
    label = None if rater is None else column(headings, _GIVEN + LABEL_HEADINGS)
    truth = column(["" if at == label else name for at, name in enumerate(headings)], _TRUTH + LABEL_HEADINGS)
    if rater is not None and label is None:
        raise BadInput(f"{rows[0].table} has a 'rater' column and no 'grade' column. Add one.")
    people = [
        at
        for at, name in enumerate(headings)
        if name and at != truth and column([name], PATH_HEADINGS + _NOT_RATERS) is None
    ]
    if len({headings[at] for at in people}) < len(people):
        raise BadInput(f"{rows[0].table} has two columns under one name. Give each rater their own.")
    for row in rows:
        yield row, None, row.text(truth)
        if rater is None:
            yield from ((row, headings[at], row.text(at)) for at in people)
        elif not row.text(rater):
            raise BadInput(f"{row}, names no rater. Fill it in or delete the row.")
        else:
            yield row, row.text(rater), row.text(label)


def read_ratings(table: Path, labels: Sequence[str], photos: Path | None = None) -> Ratings:
    headings, rows = read_table(
        table,
        lambda cells: len(cells) > 1 and column(cells, PATH_HEADINGS) is not None,
        "'path' and the raters",
    )
    if not rows:
        raise BadInput(f"{table} lists no photos. Add a row for each one.")
    finder, index = PhotoFinder(photos or table.parent), {folded(label): n for n, label in enumerate(labels)}
    named, grouped = column(headings, PATH_HEADINGS), column(headings, ("group",))
    paths = {row.line: finder.find(row.text(named), row) for row in rows}
    grades: dict[str | None, dict[Path, int]] = defaultdict(dict)
    for row, rater, written in _gradings(headings, rows):
        if folded(written) not in index and written.casefold() in NO_VALUE:
            continue
        if (grade := index.get(folded(written))) is None:
            raise BadInput(
                f"{row}: '{written}' from {rater or 'the truth column'} is not one of the model's labels. "
                f"Use {', '.join(labels)}."
            )
        if grades[rater].setdefault(paths[row.line], grade) != grade:
            raise BadInput(
                f"{row}: {rater or 'the truth column'} gave this photo another grade above. Keep one."
            )
    truth = grades.pop(None, {})
    by_rater = {name: given for name, given in grades.items() if name}
    votes = [sum(path in given for given in by_rater.values()) + (path in truth) for path in paths.values()]
    if max(votes) < 2 or (truth and not any(truth.keys() & given.keys() for given in by_rater.values())):
        raise BadInput(
            f"{table} has nothing to compare. A photo needs a 'truth' and one rater, or two raters."
        )
    log.info("Raters: %s. The table has %s truth.", ", ".join(by_rater), "a column of" if truth else "no")
    return Ratings({paths[row.line]: row.text(grouped, dates=True) or None for row in rows}, truth, by_rater)
