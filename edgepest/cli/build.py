from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli.output import write_line
from edgepest.cli.progress import progress_bars


def build(
    model: options.Model,
    precision: Annotated[str, typer.Option(metavar="NAME", help="auto, fp32, fp16 or int8.")] = "auto",
    weakly_typed: Annotated[
        bool, typer.Option("--weakly-typed", help="For TensorRT 10, when an engine is refused.")
    ] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Replace cached engines.")] = False,
) -> None:
    """Build TensorRT engines, on the machine that will run them."""
    from edgepest.core.folder import ModelFolder
    from edgepest.workflows import build as workflow

    with progress_bars() as progress:
        results = list(workflow.build(ModelFolder.open(model), precision, weakly_typed, rebuild, progress))
    for built in results:
        if built.fault:
            write_line(f"{built.precision}: FAILED. {built.fault}")
            continue
        timed = f", {built.latency_ms:.2f} ms" if built.latency_ms else ""
        proof = (
            f"not checked, because {built.unproved}" if built.unproved else f"matches the reference{timed}"
        )
        write_line(f"{built.precision}: {'cached' if built.reused else 'built'}; {proof}. {built.engine}")
    if any(built.fault for built in results):
        raise typer.Exit(1)
