"""The overview, each camera's page, and their pictures."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone

import cv2
import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response

from edgepest.core import images
from edgepest.core.errors import BadInput
from edgepest.core.latency import LatencySummary
from edgepest.core.reading import CameraReading, Reading
from edgepest.fleet import need, visits
from edgepest.runtime.box.post import Post
from edgepest.runtime.prepared import Prepared
from edgepest.runtime.sources.frames import Frame
from edgepest.runtime.store import pictures
from edgepest.runtime.store import series as stored
from edgepest.runtime.store.reader import opened
from edgepest.runtime.store.series import Series, Stretch
from edgepest.web.render import render
from edgepest.web.site import Site

_MOST_CARDS, _RECENT, _SEASON_DAYS, _FEWEST_DAYS = 24, 60, 183, 14
_SIDE, _CLOSE_SIDE = 1280, 480
_KEPT = {"cache-control": "private, max-age=86400"}


@dataclass(frozen=True)
class Card:
    series: Series
    steady: CameraReading | None
    hours: list[Stretch]
    picture: str | None
    pictured: Reading | None
    can_aim: bool
    latency: LatencySummary | None


def _card(site: Site, connection: sqlite3.Connection, series: Series, now: datetime) -> Card:
    picture: str | None = None
    pictured: Reading | None
    if (seen := site.sighting(series)) and isinstance(seen.reading, CameraReading):
        picture, pictured = f"/cameras/{series.key}/latest.jpg?of={seen.reading.id}", seen.reading
    elif pictured := stored.last_pictured(connection, series):
        picture = pictured.evidence and f"/{pictured.evidence}"
    hours, post = stored.stretches(connection, series, stored.half_hour_edges(now, 24)), site.post(series)
    can_aim = bool(post and post.camera.kind == "live")
    latency = stored.summarise_recent_latency(connection, series)
    return Card(series, series.steady(now), hours, picture, pictured, can_aim, latency)


def _series(connection: sqlite3.Connection, request: Request) -> Series:
    if not (found := stored.all_series(connection, request.path_params["key"])):
        raise HTTPException(404, "There is no such camera.")
    return found[0]


def _misfits(site: Site, series: list[Series]) -> Iterator[str]:
    """A hub learns its models' labels only from their readings, so it cannot refuse these at its start."""
    scales = [(one.latest.task, one.labels) for one in series if one.labels]
    for threshold in dict.fromkeys((site.threshold, *site.alert_thresholds)) if scales else ():
        try:
            need.require_applies(threshold, scales)
        except BadInput as error:
            yield str(error)


def overview(site: Site, request: Request) -> Response:
    """Of everything, or of the cameras with the field, plot or box that the query names."""
    now, asked = datetime.now(timezone.utc), request.query_params
    only = {key: asked[key] for key in ("field", "plot", "box") if key in asked}
    with opened(site.store) as connection:
        every, boxes = stored.all_series(connection), visits.presences(connection)
        series = [
            s for s in every if all((getattr(s.latest, key) or "") == name for key, name in only.items())
        ]
        retired, series = ([one for one in series if one.retired == wanted] for wanted in (True, False))
        fields, plots = (need.blocks(series, now, site.threshold, by_plot) for by_plot in (False, True))
        rank = {plant.series.key: plant.need for block in fields for plant in block.plants}
        shown = sorted(series, key=lambda one: rank.get(one.key, (False, -1, 0)), reverse=True)
        is_fleet = not only and len({one.latest.box for one in series}) > 1
        cards = [] if is_fleet else [_card(site, connection, one, now) for one in shown[:_MOST_CARDS]]
    own = {
        box: presence
        for box, presence in boxes.items()
        if not only or any(s.latest.box == box for s in series)
    }
    page = render(
        "overview.html",
        site=site,
        only=only,
        retired=retired,
        misfits=_misfits(site, every),
        fields=fields,
        plots=plots,
        cards=cards,
        others=[] if is_fleet else shown[_MOST_CARDS:],
        visits=visits.visits(series, own, now),
        boxes=sorted({*own, *(one.latest.box for one in series)}),
    )
    return HTMLResponse(page)


def camera(site: Site, request: Request) -> Response:
    now = datetime.now(timezone.utc)
    with opened(site.store) as connection:
        card = _card(site, connection, series := _series(connection, request), now)
        recent = stored.recent(connection, series, _RECENT)
        last = min(now.timestamp(), series.latest.unix_s + _FEWEST_DAYS * 86_400)
        days = stored.stretches(
            connection, series, stored.day_edges(datetime.fromtimestamp(last).date(), _SEASON_DAYS)
        )
    first = next((number for number, day in enumerate(days[:-_FEWEST_DAYS]) if day.label), -_FEWEST_DAYS)
    return HTMLResponse(render("camera.html", site=site, card=card, recent=recent, days=days[first:]))


def latest_picture(site: Site, request: Request) -> Response:
    with opened(site.store) as connection:
        seen = site.sighting(_series(connection, request))
    if not seen:
        raise HTTPException(404, "This camera has given no picture yet.")
    return Response(seen.jpeg(_SIDE), headers=_KEPT, media_type="image/jpeg")


def evidence(site: Site, request: Request) -> Response:
    name = f"{pictures.FOLDER}/{request.path_params['name']}"
    if not pictures.is_ours(name) or not (site.store / name).is_file():
        raise HTTPException(404, "This picture has been deleted to make room.")
    return FileResponse(site.store / name, headers=_KEPT)


def _aimed(site: Site, request: Request) -> tuple[Series, Post]:
    with opened(site.store) as connection:
        series = _series(connection, request)
    if not (post := site.post(series)):
        raise HTTPException(404, "A camera is aimed from the page of its own running monitor.")
    return series, post


def aim(site: Site, request: Request) -> Response:
    series, post = _aimed(site, request)
    post.finder.look()
    return HTMLResponse(render("aim.html", site=site, series=series, region=post.settings.region))


def live_picture(site: Site, request: Request) -> Response:
    """The whole frame, or with `close` the middle of its region pixel for pixel. Headers say how it looks."""
    series, post = _aimed(site, request)
    if not isinstance(frame := post.finder.look(), Frame):
        return Response(frame.reason if frame else "waiting for a frame", 202, media_type="text/plain")
    region = post.region(frame.picture)
    top, left = (max(0, (side - _CLOSE_SIDE) // 2) for side in region.shape[:2])
    middle = region[top : top + _CLOSE_SIDE, left : left + _CLOSE_SIDE]
    grey = cv2.GaussianBlur(cv2.cvtColor(middle, cv2.COLOR_BGR2GRAY).astype(np.float32), (5, 5), 1)
    grader = post.grader(series.latest.series)
    seen = Prepared.of(region, grader.manifest.framing, post.scale(frame.picture.shape[1]))
    fault = seen.fault(grader.manifest.frame_limits)
    headers = {
        "x-sharpness": f"{1000 * cv2.Laplacian(grey, cv2.CV_32F).std() / (grey.mean() + 10):.1f}",
        "x-fault": fault[1] if fault else grader.loss_in(seen) or "",
    }
    shown = middle if "close" in request.query_params else images.within(frame.picture, _SIDE)
    return Response(images.encode_jpeg(shown, 80), headers=headers, media_type="image/jpeg")
