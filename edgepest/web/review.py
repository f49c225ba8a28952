"""Confirm or correct the grades of stored pictures."""

import sqlite3
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse

from edgepest.core.reading import CameraReading
from edgepest.runtime.store import reviews
from edgepest.runtime.store.reader import opened
from edgepest.runtime.store.series import all_series
from edgepest.web.render import render
from edgepest.web.site import Site

_A_PAGE = 12


def _with_labels(
    site: Site, connection: sqlite3.Connection, readings: list[CameraReading]
) -> list[tuple[CameraReading, list[str]]]:
    """A picture that got no label is offered those of its camera's model."""
    known = {}
    for series in all_series(connection) if not all(reading.label for reading in readings) else ():
        latest, post = series.latest, site.post(series)
        live = post.grader(latest.series).manifest.labels if post else []
        known[series.names] = live or series.labels
    return [(r, list(r.probabilities) or known.get((r.box, r.camera, r.series), [])) for r in readings]


def queue(site: Site, request: Request) -> Response:
    asked = request.query_params.get("skip", "")
    skipped = int(asked) if asked.isdecimal() and len(asked) < 9 else 0
    with opened(site.store) as connection:
        done = reviews.reviews_in(connection)
        waiting = _with_labels(site, connection, reviews.waiting(connection, skipped, _A_PAGE))
        latest = [reading for review in done[:_A_PAGE] if (reading := reviews.with_id(connection, review.id))]
        reviewed = _with_labels(site, connection, latest)
    page = render(
        "review.html",
        site=site,
        waiting=waiting,
        reviewed=reviewed,
        verdicts={review.id: review.label for review in done[:_A_PAGE]},
        totals=Counter(review.series for review in done),
        skipped=skipped,
        more=len(waiting) == _A_PAGE,
    )
    return HTMLResponse(page)


def correct(site: Site, request: Request) -> Response:
    label = request.query_params.get("label", "")
    with opened(site.store) as connection:
        if not (reading := reviews.with_id(connection, request.query_params.get("id", ""))):
            raise HTTPException(404, "There is no such reading.")
        ((_, labels),) = _with_labels(site, connection, [reading])
    if label not in labels:
        raise HTTPException(400, f"The labels are {', '.join(labels)}.")
    reviews.correct(site.store, reading, label)
    return Response(status_code=204)


def data_set(site: Site, request: Request) -> Response:
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        reviews.write_data_set(site.store, request.query_params.get("series"), file)
        file.seek(0)
        return StreamingResponse(
            iter(partial(file.read, 1 << 20), b""),
            headers={"content-disposition": 'attachment; filename="reviewed.zip"'},
            media_type="application/zip",
            background=BackgroundTask(stack.pop_all().close),
        )
