"""Which certificate a camera may present."""

import re
import ssl
from pathlib import Path

from edgepest.core.errors import BadInput

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_X509_V_FLAG_NO_CHECK_TIME = 0x200000
"""An OpenSSL flag that the ssl module passes on but does not name."""


def read_certificates(ca_file: Path) -> list[bytes]:
    """Return the certificates of a PEM or DER file, in DER form."""
    try:
        content = ca_file.read_bytes()
        pem_blocks = _PEM_CERTIFICATE.findall(content)
        certificates = [ssl.PEM_cert_to_DER_cert(block.decode()) for block in pem_blocks] or [content]
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=b"".join(certificates))
    except (ssl.SSLError, ValueError):
        raise BadInput(f"ca_file {ca_file} holds no certificate. Save one there in PEM form.") from None
    except OSError as error:
        raise BadInput(f"ca_file {ca_file} cannot be read ({error.strerror}). Check the path.") from None
    return certificates


def create_tls_context(endpoint: tuple[str, int], trusted: list[bytes], timeout_s: float) -> ssl.SSLContext:
    """Return a context that verifies `endpoint` against `trusted`, or else the system's authorities.

    A server whose own certificate is in `trusted` is pinned, and its name and dates are not checked:
    a camera signs its certificate before it has an address or a clock.
    """
    if not trusted:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    presented = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(endpoint, timeout=timeout_s))
    if presented in trusted:
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | _X509_V_FLAG_NO_CHECK_TIME
        context.load_verify_locations(cadata=presented)
    else:
        context.load_verify_locations(cadata=b"".join(trusted))
    return context
