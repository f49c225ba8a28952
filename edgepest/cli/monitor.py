import os
from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import login_options, options, serve
from edgepest.cli.model import open_grader
from edgepest.core.errors import BadInput


def monitor(
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help="A model folder.")] = None,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...", help="URLs, USB cameras, csi://0, gst:PIPELINE, videos or folders."
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A box's settings, in TOML.")] = None,
    store: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where readings go. [default: edgepest-store]")
    ] = None,
    password_file: login_options.PasswordFile = None,
    password_env: login_options.PasswordEnv = None,
    ca_file: login_options.CaFile = None,
    interval: options.Interval = None,
    seconds: options.Seconds = None,
    port: options.Port = None,
    host: options.Host = None,
    target_ms: options.TargetMs = None,
    limits: options.NewLimits = None,
    unit: options.Unit = None,
    any_picture: options.AnyPicture = False,
    backend: options.Backend = "",
    precision: options.Precision = "",
    quiet: Annotated[
        bool, typer.Option("--quiet", help="Print only changes of status or steady grade.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Grade cameras and store the readings."""
    from edgepest.cli.live_view import LiveView, watch
    from edgepest.core.counting import parsed_unit
    from edgepest.workflows.box import Box

    if unit:
        parsed_unit(unit)
    if config and not model:
        box = Box.read(config)
    elif model and sources and not config:
        box = Box.of(model, sources)
    else:
        raise BadInput("Give MODEL and at least one SOURCE, or else --config FILE.")
    box = box.overridden(
        store=store and str(store.absolute() if config else store),
        interval_s=interval,
        target_ms=target_ms,
        limits=options.count_limits(limits),
        unit=unit,
        page=serve.page_settings(box.config.page, host, port),
        any_picture=any_picture or None,
        backend=backend,
        precision=precision,
    )
    box = box.with_login(login_options.to_login_settings(password_file, password_env, ca_file))
    with box.monitor(open_grader) as running:
        status = 0 if watch(running, LiveView(json, quiet), seconds) else 1
    if running.is_busy():  # Python's own exit would abort in the back end's code. All is stored and printed.
        os._exit(status)
    raise typer.Exit(status)
