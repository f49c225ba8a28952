from pathlib import Path
from typing import Annotated, Literal

import typer

from edgepest.cli import options
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note


def pack(
    model: options.Model,
    box: Annotated[Literal["jetson", "cpu"], typer.Option("--for", help="jetson also suits an RTX desktop.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    precision: Annotated[str, typer.Option(metavar="LIST", help="Only these, such as fp16.")] = "",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier pack at --out.")] = False,
) -> None:
    """Copy only what one kind of box needs of a model."""
    from edgepest.core.folder import ModelFolder
    from edgepest.workflows import pack as workflow

    source = ModelFolder.open(model)
    with progress_bars() as progress:
        packed = workflow.pack(source, box, options.listed(precision.lower()), out, overwrite, progress)
    roles = ", ".join(role for role in packed.manifest.files if packed.has(role))
    note(f"Wrote {out}: {roles}; {packed.size_bytes / 1e6:.1f} MB of {source.size_bytes / 1e6:.1f}.")
    note("Its reference inputs are synthetic: it holds none of the training images.")
