"""The `edgepest` command. Each command imports its work when it runs, so that `--help` is quick."""

import io
import os
import sys
from typing import Annotated

import typer

from edgepest import __version__
from edgepest.cli import (
    ablate,
    bench,
    build,
    calibrate,
    check,
    demo,
    distill,
    doctor,
    evaluate,
    explain,
    export,
    gpu_check,
    grade,
    hub,
    monitor,
    pack,
    raters,
    readings,
    report,
    reviewed,
    serve,
    train,
    tune,
)
from edgepest.cli.terminal import Scrubbed, show_logs
from edgepest.core.errors import EdgepestError, GateFailed
from edgepest.core.machine import TRAIN_EXTRA

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(demo.demo)
app.command()(check.check)
app.command()(train.train)
app.command()(distill.distill)
app.command("eval")(evaluate.evaluate)
app.command()(explain.explain)
app.command()(raters.raters)
app.command()(tune.tune)
app.command()(ablate.ablate)
app.command()(calibrate.calibrate)
app.command()(export.export)
app.command()(pack.pack)
app.command()(build.build)
app.command()(grade.grade)
app.command()(monitor.monitor)
app.command()(readings.readings)
app.command()(serve.serve)
app.command()(hub.hub)
app.command()(report.report)
app.command()(reviewed.reviewed)
app.command()(bench.bench)
app.command()(doctor.doctor)
app.command()(gpu_check.gpu_check)
app.command(hidden=True)(demo.train_demo)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"edgepest {__version__}")
        raise typer.Exit


@app.callback()
def _before(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Train pest models, export them, and grade field cameras on small boxes."""
    show_logs()


def _fail(message: str, status: int = 2) -> None:
    typer.echo(f"Error: {message}", err=True)
    sys.exit(status)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    sys.stderr = Scrubbed(sys.stderr, sys.argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except EdgepestError as error:
        _fail(str(error), 1 if isinstance(error, GateFailed) else 2)
    except ModuleNotFoundError as error:
        if error.name not in TRAIN_EXTRA:
            raise
        _fail(
            f"This needs {error.name}. Install the `train` extra: `pip install '.[train]'` in the checkout."
        )
    except (FileExistsError, NotADirectoryError) as error:
        _fail(f"{error.filename} needs to be a folder, and a file is in the way. Choose another path.")
    except OSError as error:
        _fail(
            f"{error.filename or 'Reading or writing'}: {error.strerror or error}. Check the path and disk."
        )
