"""Grade a photo that is dropped on the page. It is not stored."""

import asyncio

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from edgepest.core import images
from edgepest.core.errors import Unreadable
from edgepest.runtime.box.sighting import Sighting
from edgepest.runtime.grader import Grader
from edgepest.runtime.heat_map import with_heat
from edgepest.web.render import render
from edgepest.web.site import Site

MOST_MB, _MOST_MEGAPIXELS, _PATIENCE_S = 40, 110, 120
_SIDE = 1600


async def body_within(request: Request, most_bytes: int, refusal: str) -> bytes:
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise HTTPException(413, refusal)
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > most_bytes:
            raise HTTPException(413, refusal)
    return bytes(body)


def _graded(grader: Grader, data: bytes, as_json: bool) -> Response:
    try:
        size = images.upright_size(data)
        if size.width * size.height > _MOST_MEGAPIXELS * 1e6:
            raise HTTPException(413, f"The page takes photos of up to {_MOST_MEGAPIXELS} megapixels.")
        picture = grader.manifest.framing.decode(data)
    except Unreadable as error:
        raise HTTPException(400, f"This file cannot be graded: {error}.") from None
    reading, heat = grader.grade(picture, "upload"), None
    if as_json:
        return JSONResponse(reading.to_dict())
    if reading.label and reading.count is None and not reading.areas:
        heat = images.encode_jpeg(with_heat(grader, picture, reading.label), 85)
    jpeg = Sighting(picture, reading, grader.manifest.framing).jpeg(_SIDE)
    return HTMLResponse(
        render("graded.html", reading=reading, task=grader.manifest.task, jpeg=jpeg, heat=heat)
    )


class Uploads:
    """One at a time, which bounds the memory."""

    def __init__(self, site: Site) -> None:
        self._site, self._turn = site, asyncio.Lock()

    async def grade(self, request: Request) -> Response:
        graders = self._site.graders
        if not (grader := graders.get(request.query_params.get("model") or next(iter(graders), ""))):
            raise HTTPException(404, "There is no such model here. `serve` and `hub` take --model.")
        async with self._turn:
            arriving = body_within(request, MOST_MB * 10**6, f"The page takes photos of up to {MOST_MB} MB.")
            try:
                data = await asyncio.wait_for(arriving, _PATIENCE_S)
            except asyncio.TimeoutError:
                raise HTTPException(408, "The photo took too long to arrive. Try again.") from None
            as_json = "application/json" in request.headers.get("accept", "")
            return await run_in_threadpool(_graded, grader(), data, as_json)


def form(site: Site, request: Request) -> Response:
    return HTMLResponse(render("grade.html", site=site, most_mb=MOST_MB))
