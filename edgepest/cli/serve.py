import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from edgepest.cli import options
from edgepest.cli.model import open_grader
from edgepest.cli.terminal import on_stop_signals

if TYPE_CHECKING:
    from edgepest.fleet.config import PageConfig
    from edgepest.runtime.grader import Grader


def page_settings(given: "PageConfig | None", host: str | None, port: int | None) -> "PageConfig | None":
    """A config's, with what was typed."""
    from edgepest.fleet.config import PageConfig

    typed = {key: value for key, value in (("host", host or None), ("port", port)) if value is not None}
    return (given or PageConfig()).model_copy(update=typed) if typed else given


def graders_for(models: list[Path] | None) -> "dict[str, Callable[[], Grader]]":
    def opened(model: Path) -> "Callable[[], Grader]":
        grader = open_grader(model, "auto", "auto")
        return lambda: grader

    return {str(model): opened(model) for model in models or ()}


@contextmanager
def until_stopped(seconds: float | None) -> Iterator[Callable[[], bool]]:
    """Yields whether to go on, which Ctrl-C, SIGTERM and the time all end."""
    end, signalled = time.monotonic() + (seconds or math.inf), []
    with on_stop_signals(lambda: signalled.append(True)):
        yield lambda: not signalled and time.monotonic() < end


def serve(
    store: options.Store,
    host: options.Host = None,
    port: options.Port = None,
    threshold: options.Threshold = None,
    model: options.UploadModels = None,
    seconds: options.Seconds = None,
) -> None:
    """Serve a store's page, by default on port 8080."""
    from edgepest.fleet import need
    from edgepest.fleet.config import PageConfig
    from edgepest.runtime.store.reader import database_in, opened
    from edgepest.runtime.store.series import all_series
    from edgepest.web.site import Site
    from edgepest.workflows import services

    site = Site(database_in(store).parent, options.threshold(threshold), graders_for(model))
    with opened(site.store) as connection:
        if series := [one for one in all_series(connection) if one.labels]:
            need.require_applies(site.threshold, [(one.latest.task, one.labels) for one in series])
    with (
        until_stopped(seconds) as going_on,
        services.page(site, page_settings(None, host, port) or PageConfig()),
    ):
        while going_on():
            time.sleep(0.2)
