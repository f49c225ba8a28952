from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from edgepest.cli import options
from edgepest.cli import training_options as shared
from edgepest.cli.output import show_rows, write_json, write_line
from edgepest.cli.progress import progress_bars

if TYPE_CHECKING:
    from edgepest.data.audit import Audit, Related

_SHOWN = 10


def _list(heading: str, lines: Sequence[str]) -> None:
    write_line(f"{heading}: {len(lines) or 'none'}")
    for line in lines[:_SHOWN]:
        write_line(f"  {line}")
    if len(lines) > _SHOWN:
        write_line("  and more, which --json lists")


def _names(related: "Related") -> str:
    return ", ".join(related.photos[:4]) + (", …" if len(related.photos) > 4 else "")


def _show(found: "Audit") -> None:
    write_line(f"{found.images} photos; {found.label_problem or f'the labels are {found.task}'}")
    columns = {**found.splits, "all": found.classes} if len(found.splits) > 1 else {"photos": found.classes}
    show_rows(
        ["label", *columns], ([label, *(str(c[label]) for c in columns.values())] for label in found.labels)
    )
    write_line(f"The commonest label has {found.imbalance:.1f} times the photos of the rarest.")
    _list("Unreadable, which train leaves out", [f"{name}: {why}" for name, why in found.unreadable.items()])
    _list(
        "Sets of duplicates, which train keeps together",
        [f"{'exact' if one.exact else 'near'}: {_names(one)}" for one in found.duplicates],
    )
    _list(
        "Duplicates with two labels",
        [f"{' and '.join(one.labels)}: {_names(one)}" for one in found.conflicts],
    )
    _list(
        "Leaks between splits, which train closes by dropping training photos",
        [f"{' and '.join(one.splits)}: {_names(one)}" for one in found.leaks],
    )


def check(
    data: options.Data,
    group_by: options.GroupBy = None,
    grades: shared.Grades = None,
    classes: shared.Classes = False,
    limits: shared.Limits = None,
    count: shared.Count = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if there is a fault.")] = False,
    json: options.Json = False,
) -> None:
    """Report a set's balance, unreadable files, duplicates and leaks."""
    from edgepest.data.audit import audit

    with progress_bars() as progress:
        found = audit(shared.data_spec(data, group_by, grades, classes, limits, count), progress)
    if json:
        write_json(asdict(found))
    else:
        _show(found)
    if strict and found.has_faults:
        raise typer.Exit(1)
