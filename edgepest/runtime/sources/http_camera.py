"""Cameras that answer over HTTP: with a snapshot, an MJPEG stream or an FLV stream."""

import itertools
import math
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

import httpx2

from edgepest.core import images, jpeg
from edgepest.core.errors import Unreadable
from edgepest.core.http import HttpClient, UnsupportedLoginError
from edgepest.runtime.sources.connection import (
    NO_ANSWER,
    CameraConnectionError,
    Connection,
    ConnectionControl,
    LazyFrame,
    LoginRefusedError,
)
from edgepest.runtime.sources.network import NetworkCamera, translate_network_errors
from edgepest.runtime.sources.packets import read_container_frames
from edgepest.runtime.sources.pyav import open_container

PROBE_INTERVAL_S = 6.0
_PROBE_TIMEOUT_S = 2.0
_CANCEL_POLL_S = 0.5
_MAX_IMAGE_BYTES = 100_000_000
_TOO_LARGE = f"an image is over the limit of {_MAX_IMAGE_BYTES // 10**6} MB"
_MAX_BUFFERED_AGE_S = 1.0
_MAX_REPEATED_RESPONSE_S = 4.0
_RESPONSE_MARGIN_S = 3.0
_FLV_OPTIONS = {"fpsprobesize": "0", "analyzeduration": "1000000"}
_NOT_AN_IMAGE = "the address gives a web page, not an image"
_MJPEG_TYPES = ("multipart/", "video/x-motion-jpeg", "video/x-mjpeg")
_TEXT = re.compile(rb"[\s -~]+")
_PNG_START, _PNG_END = b"\x89PNG", b"IEND\xaeB`\x82"
_MAX_PREAMBLE_BYTES = 4096
_PAGE_TYPES = ("text/html", "application/json")


@dataclass(frozen=True)
class _Response:
    headers: httpx2.Headers
    first_chunk: bytes
    chunks: Iterator[bytes]
    """The whole body, `first_chunk` included."""

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").lower()

    @property
    def is_page(self) -> bool:
        if self.content_type.startswith(_MJPEG_TYPES) or self.first_chunk.startswith(jpeg.START):
            return False
        return self.content_type.startswith(_PAGE_TYPES) or bool(_TEXT.fullmatch(self.first_chunk[:32]))

    @property
    def is_flv(self) -> bool:
        return "flv" in self.content_type or self.first_chunk.startswith(b"FLV")

    @property
    def is_from_microcontroller(self) -> bool:
        """ESP32 firmware sends no Server or Date header, and its sample code adds X-Timestamp."""
        return "X-Timestamp" in self.headers or not ("Server" in self.headers or "Date" in self.headers)

    def read_snapshot(self) -> LazyFrame:
        body = bytearray()
        for chunk in self.chunks:
            body += chunk
            if len(body) > _MAX_IMAGE_BYTES:
                raise Unreadable(_TOO_LARGE)
        return LazyFrame(partial(images.decode, bytes(body)))


def _split_png_stream(chunks: Iterator[bytes]) -> Iterator[bytes]:
    buffer = bytearray()
    for chunk in chunks:
        search_offset = max(0, len(buffer) - len(_PNG_END))
        buffer += chunk
        while (end_index := buffer.find(_PNG_END, search_offset)) >= 0:
            end_index += len(_PNG_END)
            yield bytes(buffer[max(0, buffer.find(_PNG_START)) : end_index])
            del buffer[:end_index]
            search_offset = 0
        if len(buffer) > _MAX_IMAGE_BYTES:
            raise Unreadable(_TOO_LARGE)


def _split_images(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Split at the images' own markers, since cameras get multipart boundaries and lengths wrong."""
    preamble = b""
    for chunk in chunks:
        preamble += chunk
        if jpeg.START in preamble or _PNG_START in preamble or len(preamble) > _MAX_PREAMBLE_BYTES:
            break
    all_chunks = itertools.chain([preamble], chunks)
    if _PNG_START in preamble.partition(jpeg.START)[0]:
        return _split_png_stream(all_chunks)
    return jpeg.split_jpeg_stream(all_chunks, _MAX_IMAGE_BYTES)


def _read_mjpeg(response: _Response) -> Connection:
    image_count = 0
    for image_bytes in _split_images(response.chunks):
        image_count += 1
        yield LazyFrame(partial(images.decode, image_bytes))
    if not image_count:
        raise CameraConnectionError("the stream ended without a whole JPEG image")


class _ChunkReader:
    """A response's body, as the file object that PyAV reads."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._remainder = b""

    def read(self, size: int) -> bytes:
        data = self._remainder or next(self._chunks, b"")
        self._remainder = data[size:]
        return data[:size]


def _read_flv(response: _Response) -> Connection:
    import av  # slow to import

    try:
        with open_container(_ChunkReader(response.chunks), _FLV_OPTIONS, format_name="flv") as container:
            yield from read_container_frames(container)
    except av.FFmpegError as error:
        raise CameraConnectionError(f"the stream cannot be read ({error.strerror})") from None
    raise CameraConnectionError("the stream ended")


class HttpCamera(NetworkCamera):
    def connect(self, control: ConnectionControl) -> Connection:
        """Send a request at once, and after each response has ended, another when a frame is requested."""
        with translate_network_errors(httpx2.HTTPError, httpx2.InvalidURL):
            timeout_s = control.timeouts.first_frame_s
            client = HttpClient(self._address, timeout_s, self._create_tls_context(timeout_s))
            control.on_cancel = client.abort
            try:
                yield from self._read_responses(client, control)
            except (Unreadable, UnsupportedLoginError) as error:
                raise CameraConnectionError(str(error)) from None
            finally:
                client.close()

    def _read_responses(self, client: HttpClient, control: ConnectionControl) -> Connection:
        timeouts = control.timeouts
        timeout_s = timeouts.first_frame_s
        idle_s = math.inf
        while not control.is_cancelled:
            start_time_s = time.monotonic()
            snapshot = None
            with self._open_response(client, control, timeout_s) as response:
                if response.content_type.startswith(_MJPEG_TYPES):
                    yield from _read_mjpeg(response)
                elif response.is_flv:
                    yield from _read_flv(response)
                else:
                    snapshot = response.read_snapshot()
            response_s = time.monotonic() - start_time_s
            if snapshot:
                # An ESP32 answers with the image that it captured after the request before.
                may_be_stale = response.is_from_microcontroller and idle_s > _MAX_BUFFERED_AGE_S
                if may_be_stale and response_s < _MAX_REPEATED_RESPONSE_S:
                    with self._open_response(client, control, timeout_s) as response:
                        snapshot = response.read_snapshot()
                yield snapshot
            # A camera that answers quickly is reported sooner when it stops.
            timeout_s = min(timeouts.first_frame_s, timeouts.stall_s + _RESPONSE_MARGIN_S + response_s)
            idle_s = self._wait_for_request(control)

    @contextmanager
    def _open_response(
        self, client: HttpClient, control: ConnectionControl, timeout_s: float
    ) -> Iterator[_Response]:
        with ExitStack() as stack:
            with self._login_limiter.attempt_login(control):
                control.set_deadline(timeout_s, NO_ANSWER)
                raw_response = stack.enter_context(closing(client.send()))
                self._check_status(raw_response.status_code)
                chunks = raw_response.iter_bytes()
                first_chunk = next(chunks, b"")
                response = _Response(
                    raw_response.headers, first_chunk, itertools.chain([first_chunk], chunks)
                )
                if (
                    response.is_page and self._address.has_password_parameter
                ):  # Reolink refuses with status 200
                    raise LoginRefusedError(f"{_NOT_AN_IMAGE}; check the password in it")
            if response.is_page:
                raise CameraConnectionError(_NOT_AN_IMAGE)
            control.timeout_reason = "the camera sends no whole image in time"
            yield response

    def _check_status(self, status_code: int) -> None:
        if status_code in (401, 403):
            raise self._create_login_error()
        if not 200 <= status_code < 300:
            advice = "; give the address that it leads to" if 300 <= status_code < 400 else ""
            raise CameraConnectionError(f"the camera answered with HTTP {status_code}{advice}")

    def _wait_for_request(self, control: ConnectionControl) -> float:
        """Return the seconds waited. The wait also ends if the camera stops accepting connections."""
        control.clear_deadline()
        start_time_s = probe_time_s = time.monotonic()
        while not (control.frame_requested.wait(_CANCEL_POLL_S) or control.is_cancelled):
            if time.monotonic() - probe_time_s > PROBE_INTERVAL_S:
                probe_time_s = time.monotonic()
                try:
                    socket.create_connection(self._address.endpoint, _PROBE_TIMEOUT_S).close()
                except OSError:
                    break
        return time.monotonic() - start_time_s
