import json
from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note
from edgepest.core.errors import BadInput


def gpu_check(
    models: options.Models = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The results file.")] = Path("gpu-results.json"),
    sustain: options.Sustain = 30,
) -> None:
    """Build, prove and time every engine on this GPU, and write a results file."""
    from edgepest.workflows import bench_models
    from edgepest.workflows import gpu_check as workflow

    if out.is_dir() or not out.parent.is_dir():
        raise BadInput(f"{out} cannot be written. Name a file in a folder that exists.")
    workflow.require_gpu()
    with progress_bars() as progress:
        folders = bench_models.named_models(models) if models else bench_models.default_models(progress)
        results = workflow.check_gpu(folders, sustain or 0, progress)
    out.write_text(json.dumps(results, indent=1) + "\n")
    for row in results["bench"]:
        goal = f", against a goal of {row['goal_ms']:g} ms" if row["goal_ms"] else ""
        note(f"{row['model']} on {row['backend']} {row['precision']}: {row['p50_ms']:.2f} ms{goal}")
    for fault in results["faults"]:
        note(fault)
    note(f"Wrote {out}. {'Everything passed.' if results['passed'] else 'Something FAILED: see above.'}")
    if not results["passed"]:
        raise typer.Exit(1)
