from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli.terminal import note
from edgepest.core.errors import BadInput


def reviewed(
    store: options.Store,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new zip file.")],
    series: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's folder name, if there are several.")
    ] = None,
) -> None:
    """Save the pictures that people have reviewed, as a data set for `train`."""
    from edgepest.core.disk import replacing
    from edgepest.runtime.store.reviews import write_data_set

    if out.suffix.lower() != ".zip" or out.exists():
        raise BadInput(f"{out} needs to be a new file that ends in .zip. Choose another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as scratch, scratch.open("wb") as file:
        count = write_data_set(store, series, file)
    note(f"Wrote {count} pictures to {out}.")
