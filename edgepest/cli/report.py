from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli.output import save_csv, write_geojson
from edgepest.cli.terminal import note
from edgepest.core.errors import BadInput


def report(
    store: options.Store,
    out: Annotated[Path, typer.Option(metavar="FILE", help="An HTML file. CSV and GeoJSON go beside it.")],
    field: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed if the store has several.")
    ] = None,
    ending: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="The week's last day. [default: the last with readings]"),
    ] = None,
    threshold: options.Threshold = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that are in the way.")
    ] = False,
) -> None:
    """Write the scouting report for a field and a week."""
    from edgepest.fleet.week import Week
    from edgepest.runtime.store.reader import database_in, opened
    from edgepest.web.report import day_in, report_page

    if out.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"{out} needs to end in .html. A browser prints it, or saves it as PDF.")
    table, places = out.with_suffix(".csv"), out.with_suffix(".geojson")
    is_ours = out.is_file() and b'content="edgepest report"' in out.read_bytes()
    if not (overwrite or is_ours) and (taken := [path for path in (out, table, places) if path.exists()]):
        raise BadInput(f"The report would replace {taken[0]}. Choose another name, or pass --overwrite.")
    with opened(store) as connection:
        week = Week.of(connection, field, day_in(ending), options.threshold(threshold))
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(report_page(database_in(store).parent, week), encoding="utf-8")
    save_csv(table, week.rows())
    with places.open("w", encoding="utf-8") as file:
        write_geojson(week.rows(), file)
    note(f"Wrote {out}, {table.name} and {places.name}. Plants seen: {len(week.whole.plants)}.")
