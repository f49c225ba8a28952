"""What the RTSP and HTTP sources share: the camera's address, its login and its certificate."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from edgepest.core.secrets import Address
from edgepest.core.tls import create_tls_context
from edgepest.runtime.sources.connection import NO_ANSWER, CameraConnectionError, LoginRefusedError
from edgepest.runtime.sources.logins import get_login_limiter


class NetworkCamera:
    def __init__(self, address: Address, trusted_certificates: list[bytes]) -> None:
        self._address = address
        self._trusted_certificates = trusted_certificates
        self._login_limiter = get_login_limiter(address)

    def _create_tls_context(self, timeout_s: float) -> ssl.SSLContext | None:
        if not self._address.uses_tls:
            return None
        return create_tls_context(self._address.endpoint, self._trusted_certificates, timeout_s)

    def _create_login_error(self) -> CameraConnectionError:
        if self._address.has_login:
            return LoginRefusedError()
        return CameraConnectionError("the camera needs a user name and password")


def _find_root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


@contextmanager
def translate_network_errors(*error_types: type[Exception]) -> Iterator[None]:
    """Raise CameraConnectionError for OSError and `error_types`, whose own text may hold the URL."""
    translated_types: tuple[type[Exception], ...] = (OSError, *error_types)
    try:
        yield
    except translated_types as error:
        cause = _find_root_cause(error)
        if isinstance(cause, TimeoutError):
            reason = NO_ANSWER
        elif isinstance(cause, ssl.SSLCertVerificationError):
            detail = cause.verify_message.rstrip(".")
            reason = f"the camera's certificate is not trusted ({detail}); give it as ca_file"
        else:
            detail = (
                getattr(cause, "reason", None) or getattr(cause, "strerror", None) or type(cause).__name__
            )
            reason = f"the camera cannot be read ({detail})"
        raise CameraConnectionError(reason) from None
