import tempfile
from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options, serve
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note


def demo(
    seconds: Annotated[
        float | None,
        typer.Option(
            metavar="N", callback=options.positive, help="How long. [default: 12, or 300 with a page]"
        ),
    ] = None,
    port: options.Port = None,
    store: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the readings here.")] = None,
    json: options.Json = False,
) -> None:
    """Watch an infestation grow on a drawn leaf, through the real monitor."""
    from edgepest.cli.live_view import LiveView, watch
    from edgepest.core.folder import DEMO_FOLDER
    from edgepest.runtime.sources.drawn_camera import drawn_camera
    from edgepest.workflows.box import Box

    page, seconds = serve.page_settings(None, None, port), seconds or (12 if port is None else 300)
    with tempfile.TemporaryDirectory() as scratch:
        box = Box.of(str(DEMO_FOLDER), ["demo"])
        box = box.overridden(box="demo", store=str(store or scratch), flush_s=0, steady_s=1, page=page)
        with box.monitor(cameras={"drawn leaf": (drawn_camera(seconds), box.config.cameras()[0])}) as monitor:
            watch(monitor, LiveView(json))
    note("For your own crop, train on its photos: `edgepest train --help`.")


def train_demo(out: Path, per_grade: int = 600, epochs: int = 6) -> None:
    """Train the built-in demo model again, on drawn leaves."""
    from edgepest.workflows.demo_model import train_demo_model

    with progress_bars() as progress:
        note(f"Wrote {train_demo_model(out, per_grade, epochs, progress).path}.")
