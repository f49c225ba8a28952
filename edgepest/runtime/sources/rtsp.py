"""RTSP cameras."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from edgepest.runtime.sources.connection import (
    NO_ANSWER,
    CameraConnectionError,
    Connection,
    ConnectionControl,
    LoginRefusedError,
    Timeouts,
)
from edgepest.runtime.sources.network import NetworkCamera, translate_network_errors
from edgepest.runtime.sources.packets import read_container_frames
from edgepest.runtime.sources.pyav import get_pyav_version, open_container

if TYPE_CHECKING:
    import av

_OPTIONS = {"allowed_media_types": "video", "fpsprobesize": "0", "probesize": "32"}
_TCP_OPTIONS = _OPTIONS | {"rtsp_transport": "tcp"}
_UDP_OPTIONS = _OPTIONS | {"rtsp_transport": "udp", "buffer_size": "4000000"}


class RtspCamera(NetworkCamera):
    _needs_sha256_relay = False

    def connect(self, control: ConnectionControl) -> Connection:
        import av  # slow to import

        try:
            with translate_network_errors(), ExitStack() as stack:
                with self._login_limiter.attempt_login(control):
                    control.set_deadline(control.timeouts.first_frame_s, NO_ANSWER)
                    container = self._log_in(stack, control.timeouts)
                yield from read_container_frames(container)
        except av.ExitError:
            raise CameraConnectionError(NO_ANSWER) from None
        except av.FFmpegError as error:  # its own text holds the URL, with the password
            raise CameraConnectionError(f"the stream cannot be read ({error.strerror})") from None

    def _log_in(self, stack: ExitStack, timeouts: Timeouts) -> "av.container.InputContainer":
        try:
            return self._open_any_transport(stack, timeouts)
        except LoginRefusedError:
            if self._uses_relay or not self._address.user or get_pyav_version() >= 19:
                raise
            from edgepest.runtime.sources.rtsp_relay import requires_sha256

            if not requires_sha256(self._address, timeouts.stall_s):
                raise
        # FFmpeg 8 sends no login for a challenge that it cannot answer, so none has been refused yet.
        self._needs_sha256_relay = True
        return self._open_any_transport(stack, timeouts)

    def _open_any_transport(self, stack: ExitStack, timeouts: Timeouts) -> "av.container.InputContainer":
        """Prefer TCP, which loses no packets."""
        import av

        try:
            return stack.enter_context(self._open_stream(_TCP_OPTIONS, timeouts))
        except av.FFmpegError as error:
            # A camera without TCP answers SETUP with status 461, or with UDP all the same.
            if not (isinstance(error, av.InvalidDataError) or error.errno == errno.EPROTONOSUPPORT):
                raise
        return stack.enter_context(self._open_stream(_UDP_OPTIONS, timeouts))

    @property
    def _uses_relay(self) -> bool:
        return self._address.uses_tls or self._needs_sha256_relay

    @contextmanager
    def _open_stream(
        self, options: dict[str, str], timeouts: Timeouts
    ) -> Iterator["av.container.InputContainer"]:
        import av

        with ExitStack() as stack:
            url = self._address.with_login()
            if self._uses_relay:
                from edgepest.runtime.sources.rtsp_relay import open_relay  # slow to import

                tls_context = self._create_tls_context(timeouts.first_frame_s)
                url = stack.enter_context(open_relay(self._address, tls_context, timeouts.first_frame_s))
            # At a read timeout FFmpeg hands over a frame that it held back, so our deadline comes first.
            timeouts_s = (timeouts.first_frame_s, timeouts.stall_s + 0.5)
            try:
                container = open_container(url, options, timeouts_s)
            except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
                raise self._create_login_error() from None
            yield stack.enter_context(container)
