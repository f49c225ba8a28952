"""The page's addresses, and the server's thread."""

import socket
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from edgepest.core.errors import BadInput, EdgepestError
from edgepest.fleet.config import PageConfig
from edgepest.fleet.metrics import Metrics
from edgepest.fleet.visits import presences
from edgepest.fleet.week import Week
from edgepest.runtime.store.reader import facts, last_sequence, opened
from edgepest.runtime.store.schema import HUB
from edgepest.runtime.store.series import all_series
from edgepest.runtime.supervision import start_supervised
from edgepest.web import cameras, review, upload
from edgepest.web.guard import Guard, token_for
from edgepest.web.report import day_in, report_page
from edgepest.web.site import Site

_MOST_CONNECTIONS = 64


def _report(site: Site, request: Request) -> Response:
    asked = request.query_params
    with opened(site.store) as connection:
        week = Week.of(connection, asked.get("field"), day_in(asked.get("ending")), site.threshold)
    return HTMLResponse(report_page(site.store, week))


def _metrics(site: Site, request: Request) -> Response:
    with opened(site.store) as connection:
        stored = last_sequence(connection)
        dropped, now = int(facts(connection, HUB).get("dropped", 0)), datetime.now(timezone.utc)
        metrics = Metrics(
            [one for one in all_series(connection) if not one.retired],
            presences(connection),
            now,
            stored,
            dropped,
        )
    return Response(metrics.text(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})


def _refused(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 400)


def _unstored(request: Request, error: Exception) -> Response:
    return PlainTextResponse("The store cannot be used just now. Check its disk, and try again.", 503)


def application(site: Site, token: str | None) -> Guard:
    pages: dict[str, Callable[[Site, Request], Response]] = {
        "/": cameras.overview,
        "/cameras/{key:int}": cameras.camera,
        "/cameras/{key:int}/latest.jpg": cameras.latest_picture,
        "/cameras/{key:int}/aim": cameras.aim,
        "/cameras/{key:int}/live.jpg": cameras.live_picture,
        "/pictures/{name}": cameras.evidence,
        "/grade": upload.form,
        "/review": review.queue,
        "/review/reviewed.zip": review.data_set,
        "/report": _report,
        "/metrics": _metrics,
    }
    routes = [
        *(Route(path, partial(page, site)) for path, page in pages.items()),
        Route("/grade", upload.Uploads(site).grade, methods=["POST"]),
        Route("/review", partial(review.correct, site), methods=["POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    handlers = {
        EdgepestError: _refused,
        ClientDisconnect: _refused,
        OSError: _unstored,
        sqlite3.Error: _unstored,
    }
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


@contextmanager
def serving(site: Site, settings: PageConfig) -> Iterator[str]:
    """Yields the page's URL."""
    host = settings.host.strip("[]")
    app = application(site, token_for(host, site.store))
    try:
        listener = socket.create_server(
            (host, settings.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise BadInput(
            f"The page cannot listen on {host} port {settings.port}: {cause}. Choose another."
        ) from None
    # Without this, a page's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    stop = threading.Event()
    # The server closes its copy of the socket when it fails, and the port stays open for the next.
    thread = start_supervised("page", lambda: server.run([listener.dup()]), stop)
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    try:
        yield f"http://{shown}:{listener.getsockname()[1]}/"
    finally:
        stop.set()
        server.should_exit = True
        thread.join(3)
        listener.close()
