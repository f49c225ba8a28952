"""Who may use the page: this machine, or whoever has the token; and never another site's page."""

import hmac
import ipaddress
import os
import secrets
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgepest.core.disk import replacing
from edgepest.core.errors import BadInput
from edgepest.core.text import read_text
from edgepest.web.render import render

TOKEN_FILE, TOKEN_VARIABLE = "page-token", "EDGEPEST_TOKEN"
_SHORTEST_TOKEN, _COOKIE_S = 16, 180 * 86_400
_OWN_SCRIPT = "x-edgepest"
"""A browser lets another site's page send this header only if the server agrees, and this never does."""
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data: blob:; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


def token_for(host: str, store: Path) -> str | None:
    """The variable's, or else on any address but loopback the store's own, which is made at first need."""
    token, source = os.environ.get(TOKEN_VARIABLE), TOKEN_VARIABLE
    if token is None:
        if is_loopback(host):
            return None
        source = str(path := store / TOKEN_FILE)
        if not (path.exists() and path.read_bytes().strip(b"\0")):
            with replacing(path) as scratch:
                scratch.touch(0o600)
                scratch.write_text(secrets.token_hex(12) + "\n")
        token = read_text(path, 1)
    if len(token.strip()) < _SHORTEST_TOKEN:
        raise BadInput(f"The token in {source} has under {_SHORTEST_TOKEN} characters. Choose a longer one.")
    return token.strip()


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        self._pass = hmac.new((token or "").encode(), b"cookie", "sha256").hexdigest()
        self._cookie = f"edgepest-{self._pass[:8]}"  # boxes behind one address share their cookies

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), (self._token or "").encode())

    def _refusal(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if not self._token:
            # Another site can point its own name at this machine, but the browser then sends that name.
            with suppress(ValueError):
                host = urlsplit(f"//{host}").hostname or ""
            if not is_loopback(host):
                return PlainTextResponse(f"Open this page as localhost, or set {TOKEN_VARIABLE}.", 403)
        elif self._is_token(request.query_params.get("token", "")):
            response = RedirectResponse("/", 303)
            response.set_cookie(self._cookie, self._pass, _COOKIE_S, httponly=True)
            return response
        elif not (
            self._is_token(request.headers.get("authorization", "").removeprefix("Bearer "))
            or hmac.compare_digest(request.cookies.get(self._cookie, "").encode(), self._pass.encode())
        ):
            page = render("sign_in.html", wrong="token" in request.query_params)
            return HTMLResponse(page, 401, {"www-authenticate": "Bearer"})
        if request.method not in ("GET", "HEAD") and _OWN_SCRIPT not in request.headers:
            return PlainTextResponse(f"A change needs the header {_OWN_SCRIPT}: 1.", 403)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, with_headers)
