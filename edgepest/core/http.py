"""HTTP requests to an address that the user gave, and Basic and Digest logins."""

import re
import socket
import ssl
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import httpx2

from edgepest.core.secrets import Address

_CHALLENGE_START = re.compile(r"(?:^|,)\s*(?=(?:Basic|Digest)\b(?!\s*=))", re.IGNORECASE)
_ALGORITHM = re.compile(r'\balgorithm\s*=\s*"?([\w-]+)', re.IGNORECASE)
_SUPPORTED_ALGORITHMS = ("MD5", "MD5-SESS", "SHA-256", "SHA-256-SESS")


class UnsupportedLoginError(httpx2.ProtocolError):
    def __init__(self) -> None:
        super().__init__("the server offers no Basic, MD5 Digest or SHA-256 Digest login")


def split_challenges(header_values: Iterable[str]) -> list[str]:
    """Return the challenges of WWW-Authenticate headers, each of which may hold several."""
    return [part for value in header_values for part in _CHALLENGE_START.split(value) if part]


def get_digest_algorithm(challenge: str) -> str | None:
    """Return None if `challenge` is not for Digest."""
    if not challenge.lower().startswith("digest"):
        return None
    match = _ALGORITHM.search(challenge)
    return match[1].upper() if match else "MD5"


class Authorizer:
    """Answers the first supported Digest challenge, or else a Basic one."""

    def __init__(self, address: Address, challenges: list[str]) -> None:
        digest_challenges = [c for c in challenges if get_digest_algorithm(c) in _SUPPORTED_ALGORITHMS]
        self._auth: httpx2.Auth
        if digest_challenges:
            self._challenge = digest_challenges[0]
            self._auth = httpx2.DigestAuth(address.user, address.password)
        elif any(challenge.lower().startswith("basic") for challenge in challenges):
            self._auth = httpx2.BasicAuth(address.user, address.password)
        else:
            raise UnsupportedLoginError

    def authorize(self, request: httpx2.Request) -> None:
        """Set the Authorization header of `request`, which must have none."""
        flow = self._auth.auth_flow(request)
        next(flow)
        if "Authorization" not in request.headers:  # DigestAuth has not seen the challenge yet
            flow.send(httpx2.Response(401, headers={"WWW-Authenticate": self._challenge}, request=request))


class HttpClient:
    """Uses no proxy and follows no redirect, so the device connects only to `address`."""

    def __init__(self, address: Address, timeout_s: float, tls_context: ssl.SSLContext | None = None) -> None:
        self._address = address
        self._socket: socket.socket | None = None
        if not tls_context:  # loading the system's authorities takes 20 ms, which plain HTTP is spared
            tls_context = (
                ssl.create_default_context() if address.uses_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            )
        self._client = httpx2.Client(
            # Many cameras serve one connection at a time, so an idle one would shut out other viewers.
            headers={
                "Connection": "close",
                "Accept-Encoding": "identity",
                "User-Agent": "edgepest",
            },
            verify=tls_context,
            timeout=timeout_s,
            trust_env=False,
        )

    def _record_socket(self, event_name: str, event: dict[str, Any]) -> None:
        if event_name in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
            self._socket = event["return_value"].get_extra_info("socket")

    def _build_request(self, json_body: bytes | None) -> httpx2.Request:
        return self._client.build_request(
            "GET" if json_body is None else "POST",
            self._address.url,
            content=json_body,
            headers=None if json_body is None else {"Content-Type": "application/json"},
            extensions={"trace": self._record_socket},
        )

    def send(self, json_body: bytes | None = None, assume_basic: bool = False) -> httpx2.Response:
        """GET the address, or POST `json_body`, and return a streaming response that the caller closes.

        A challenge is answered once. With `assume_basic`, the first request already has a Basic login.
        """
        request = self._build_request(json_body)
        if assume_basic and self._address.user:
            Authorizer(self._address, ["Basic"]).authorize(request)
        response = self._client.send(request, stream=True)
        if response.status_code != 401 or not self._address.user:
            return response
        response.close()
        request = self._build_request(json_body)
        challenges = split_challenges(response.headers.get_list("WWW-Authenticate"))
        Authorizer(self._address, challenges).authorize(request)
        return self._client.send(request, stream=True)

    def abort(self) -> None:
        """End the current response from another thread. A server that trickles never meets a read timeout."""
        if self._socket:
            with suppress(OSError):  # SSLSocket.shutdown would free the TLS state under its reader
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._client.close()
