"""Reading a source in a test, and the server's side of Digest and TLS."""

import hashlib
import shutil
import threading
from contextlib import closing, contextmanager
from urllib.request import parse_http_list, parse_keqv_list

from support import leaf, need, run

from edgepest.core import images
from edgepest.runtime.sources.cameras import Watching, open_camera

JPEG = images.encode_jpeg(leaf("severe"), 95)
PASSWORD = "p@ss#1"


@contextmanager
def open_frames(source, interval_s=0.05, duration_s=60, **settings):
    """Yield the source's frames, which end after `duration_s`."""
    context = Watching()
    timer = threading.Timer(duration_s, context.stop.set)
    timer.start()
    with closing(open_camera(str(source), interval_s, **settings).frames(context)) as frames:
        try:
            yield frames
        finally:
            timer.cancel()


def find_first(frames, item_type):
    return next(item for item in frames if isinstance(item, item_type))


def is_digest_valid(authorization, method, target):
    """Verify a login of `viewer` by RFC 7616."""
    if not authorization.startswith("Digest "):
        return False
    fields = parse_keqv_list(parse_http_list(authorization.removeprefix("Digest ")))
    hash_name = fields.get("algorithm", "MD5").replace("-", "").lower()

    def hash_fields(*parts):
        return hashlib.new(hash_name, ":".join(parts).encode()).hexdigest()

    counters = [fields[name] for name in ("nc", "cnonce", "qop") if name in fields]
    secret = hash_fields("viewer", "camera", PASSWORD)
    return fields["response"] == hash_fields(secret, fields["nonce"], *counters, hash_fields(method, target))


def write_certificate(directory, name="camera"):
    """Write a self-signed certificate that, like a camera's, does not name its address."""
    need(shutil.which("openssl"), "openssl")
    key_options = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")
    files = ("-keyout", f"{name}.key", "-out", f"{name}.pem")
    run("openssl", "req", "-x509", *key_options, "-subj", "/CN=IPC", *files, cwd=directory)
    return directory / f"{name}.pem", directory / f"{name}.key"
