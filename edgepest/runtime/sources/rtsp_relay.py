"""A loopback relay that does TLS and the login for FFmpeg's RTSP client.

FFmpeg cannot pin a certificate, and FFmpeg 8, which JetPack 6 gets, has no SHA-256 Digest.
"""

import re
import secrets
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx2

from edgepest.core.http import Authorizer, UnsupportedLoginError, get_digest_algorithm, split_challenges
from edgepest.core.secrets import Address
from edgepest.runtime.sources.connection import CameraConnectionError, LoginRefusedError

_END_OF_HEADERS = b"\r\n\r\n"
_MAX_RESPONSE_BYTES = 65_536
_CHUNK_BYTES = 262_144
_INTERLEAVED_MARK, _INTERLEAVED_HEADER_BYTES = b"$", 4


class _RtspUrl(httpx2.URL):
    @property
    def raw_path(self) -> bytes:
        """Digest signs the request's target, which in RTSP is the whole URL."""
        return str(self).encode()


def _connect_camera(address: Address, tls_context: ssl.SSLContext | None, timeout_s: float) -> socket.socket:
    camera = socket.create_connection(address.endpoint, timeout_s)
    return tls_context.wrap_socket(camera, server_hostname=address.endpoint[0]) if tls_context else camera


def _sign_request(request: str, authorizer: Authorizer | None) -> bytes:
    """Complete a request's line and headers."""
    if authorizer:
        method, url, _ = request.split(" ", 2)
        signed = httpx2.Request(method, url)
        signed.url = _RtspUrl(url)
        authorizer.authorize(signed)
        request += f"\r\nAuthorization: {signed.headers['Authorization']}"
    return request.encode() + _END_OF_HEADERS


def _send_describe(camera: socket.socket, url: str, authorizer: Authorizer | None = None) -> str:
    """Return the response's status line and headers. No camera counts a missing login as a failed one."""
    camera.sendall(
        _sign_request(f"DESCRIBE {url} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp", authorizer)
    )
    with camera.makefile("rb") as response:
        headers = ""
        while (line := response.readline(_MAX_RESPONSE_BYTES)).strip() and len(headers) < _MAX_RESPONSE_BYTES:
            headers += line.decode("latin-1")
        if body_length := re.search(r"^Content-Length:\s*(\d+)", headers, re.IGNORECASE | re.MULTILINE):
            response.read(min(int(body_length[1]), _MAX_RESPONSE_BYTES))
    return headers


def _request_challenges(camera: socket.socket, url: str) -> list[str]:
    headers = _send_describe(camera, url)
    return split_challenges(re.findall(r"^WWW-Authenticate:\s*(.*\S)", headers, re.IGNORECASE | re.MULTILINE))


def _log_in(camera: socket.socket, address: Address) -> Authorizer | None:
    """Try the login before FFmpeg connects, since it would repeat a request that is refused."""
    challenges = _request_challenges(camera, address.url) if address.user else []
    if not challenges:
        return None
    try:
        authorizer = Authorizer(address, challenges)
    except UnsupportedLoginError as error:
        raise CameraConnectionError(str(error)) from None
    if re.match(r"\S+ 40[13]", _send_describe(camera, address.url, authorizer)):
        raise LoginRefusedError
    return authorizer


def requires_sha256(address: Address, timeout_s: float) -> bool:
    """Whether the last Digest challenge, which is the one that FFmpeg answers, is for SHA-256."""
    with suppress(OSError), _connect_camera(address, None, timeout_s) as camera:
        algorithms = [*filter(None, map(get_digest_algorithm, _request_challenges(camera, address.url)))]
        return bool(algorithms) and algorithms[-1].startswith("SHA")
    return False


class _Relay:
    def __init__(self, camera: socket.socket, address: Address, local_url: str) -> None:
        self._camera = camera
        self._camera_url = address.url
        self._local_url = local_url
        self._pending = b""
        self._is_client_known = False
        self._authorizer = _log_in(camera, address)

    def _rewrite_request(self, request: str) -> bytes:
        method, url, headers = request.split(" ", 2)
        # Another local user could connect first, but does not know the random path.
        self._is_client_known |= url == self._local_url
        if not self._is_client_known:
            raise PermissionError
        url = url.replace(self._local_url, self._camera_url)
        return _sign_request(f"{method} {url} {headers}", self._authorizer)

    def _forward_requests(self, data: bytes) -> None:
        """FFmpeg sends requests without a body, and RTCP reports between them."""
        self._pending += data
        while self._pending:
            if self._is_client_known and self._pending.startswith(_INTERLEAVED_MARK):
                length = _INTERLEAVED_HEADER_BYTES + int.from_bytes(self._pending[2:4], "big")
                if len(self._pending) < length:
                    return
                message, self._pending = self._pending[:length], self._pending[length:]
            elif _END_OF_HEADERS in self._pending:
                request, _, self._pending = self._pending.partition(_END_OF_HEADERS)
                message = self._rewrite_request(request.decode())
            else:
                return
            self._camera.sendall(message)

    def run(self, listener: socket.socket) -> None:
        """Relay one client until either side closes. FFmpeg reports any error as a closed stream."""
        with suppress(OSError, ValueError, httpx2.HTTPError), listener.accept()[0] as client:
            listener.close()
            while True:
                # TLS reads a whole record into a buffer of this size, so nothing waits unseen by select.
                for source in select.select([client, self._camera], [], [])[0]:
                    if not (data := source.recv(_CHUNK_BYTES)):
                        return
                    if source is client:
                        self._forward_requests(data)
                    else:
                        client.sendall(data)


@contextmanager
def open_relay(address: Address, tls_context: ssl.SSLContext | None, timeout_s: float) -> Iterator[str]:
    """Connect to the camera, and yield a URL without a login that serves it once."""
    with (
        _connect_camera(address, tls_context, timeout_s) as camera,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        local_url = f"rtsp://127.0.0.1:{listener.getsockname()[1]}/{secrets.token_hex()}"
        relay = _Relay(camera, address, local_url)
        listener.settimeout(timeout_s)
        thread = threading.Thread(target=relay.run, args=[listener], name="RTSP relay", daemon=True)
        thread.start()
        try:
            yield local_url
        finally:
            thread.join(1.0)  # it ends once it has passed on FFmpeg's TEARDOWN
            with suppress(OSError):
                socket.socket.shutdown(camera, socket.SHUT_RDWR)
