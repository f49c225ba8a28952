"""Snapshot, MJPEG and FLV cameras, against a server on loopback."""

import base64
import io
import os
import signal
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from urllib.parse import parse_qs, urlsplit

import av
import cv2
import pytest
from camera_support import JPEG, PASSWORD, find_first, is_digest_valid, open_frames, write_certificate
from support import edgepest, eventually, leaf, monitoring, refusal

from edgepest.core import images
from edgepest.runtime.sources import http_camera, logins
from edgepest.runtime.sources.cameras import Watching, open_camera
from edgepest.runtime.sources.frames import Frame, Gap

PART = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b" % (len(JPEG), JPEG)
MULTIPART_BODIES = {  # the bytes that are sent, and how often
    "mjpeg": (b"--frame\r\n" + PART + b"\r\n", 100),
    "mjpeg-no-length": (b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + JPEG + b"\r\n", 100),
    "mjpeg-wrong-length": (b"--frame\r\nContent-Length: 10\r\n\r\n" + JPEG + b"\r\n", 100),
    "mjpeg-joined": (b"--frame" + PART, 100),
    "mjpeg-late-boundary": (PART + b"\r\n--frame\r\n", 100),
    "multipart-png": (b"--frame\r\n\r\n" + cv2.imencode(".png", images.decode(JPEG))[1].tobytes(), 100),
    "mjpeg-one-part": (b"--frame\r\n" + PART + b"\r\n--frame--\r\n", 1),
    "mjpeg-bare-jpeg": (JPEG, 1),
    "mjpeg-empty": (b"", 1),
}
CHALLENGES = {
    "md5": ['Digest realm="camera", nonce="1", qop="auth"'],
    "sha256": ['Digest realm="camera", nonce="1", qop="auth", algorithm=SHA-256'],
    "sha512-then-md5": [
        'Digest realm="camera", nonce="1", algorithm=SHA-512-256',
        'Digest realm="camera", nonce="1", algorithm=MD5',
    ],
    "one-header": ['Basic realm="camera", Digest realm="camera", nonce="1", algorithm="SHA-256"'],
    "ntlm": ["NTLM"],
}


def encode_flv():
    with av.open(buffer := io.BytesIO(), "w", format="flv") as container:
        stream = container.add_stream("libx264", 25, options={"g": "10", "bf": "0", "crf": "10"})
        stream.codec_context.height, stream.codec_context.width = leaf().shape[:2]
        for _ in range(60):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(leaf("severe"), format="bgr24")))
        container.mux(stream.encode())
    return buffer.getvalue()


class CameraHandler(BaseHTTPRequestHandler):
    def respond(self, status, body=b"", content_type="image/jpeg", headers=()):
        self.send_response(status)
        for name, value in [("Content-Type", content_type), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def repeat(self, data, repeat_count):
        for _ in range(repeat_count):
            self.wfile.write(data)
            time.sleep(0.03)

    def do_GET(self):
        authorization = self.headers.get("Authorization", "")
        self.server.requests.append((self.path, authorization))
        with suppress(OSError):
            self.route(urlsplit(self.path).path[1:], authorization)

    def route(self, name, authorization):
        basic_login = f"Basic {base64.b64encode(f'viewer:{PASSWORD}'.encode()).decode()}"
        if name == "basic" and authorization != basic_login:
            self.respond(401, headers=[("WWW-Authenticate", 'Basic realm="camera"')])
        elif name in CHALLENGES and not is_digest_valid(authorization, "GET", self.path):
            self.respond(401, headers=[("WWW-Authenticate", value) for value in CHALLENGES[name]])
        elif name == "query" and parse_qs(urlsplit(self.path).query)["password"] != ["p#ss"]:
            self.respond(200, b'[{"error": "login failed"}]', "text/html")
        elif name in MULTIPART_BODIES:
            self.respond(200, content_type="multipart/x-mixed-replace; boundary=frame")
            self.repeat(*MULTIPART_BODIES[name])
        elif name == "trickle-headers":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nServer: ")
            self.repeat(b"x", 2000)
        elif name.startswith("trickle"):
            self.respond(200, JPEG[:1000], "multipart/x-mixed-replace" if "mjpeg" in name else "image/jpeg")
            self.repeat(b"\0", 2000)
        elif name == "flv":
            self.respond(200, encode_flv(), "application/octet-stream")
            time.sleep(3)
        elif name == "esp32":
            self.respond(200, self.server.buffered_jpeg, headers=[("X-Timestamp", "12.000000")])
            self.server.buffered_jpeg = JPEG
        elif name == "starting" and (not authorization or self.server.remaining_refusals):
            self.server.remaining_refusals -= bool(authorization)
            self.respond(401, headers=[("WWW-Authenticate", 'Basic realm="camera"')])
        elif name.startswith("text"):
            self.respond(200, b"<CGI_Result>\n<result>-2</result>", "text/plain")
        elif name == "moved":
            self.respond(302, headers=[("Location", "/snapshot")])
        elif name == "page":
            self.respond(200, b"<html>", "text/html")
        else:
            time.sleep(1.3 * (name == "slow"))
            self.respond(200, JPEG[: len(JPEG) // 2] if name == "half" else JPEG)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_camera(certificate_files=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), CameraHandler) as server:
        if certificate_files:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate_files)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server():
    with serve_camera() as server:
        yield server


def is_expected_frame(item):
    return isinstance(item, Frame) and (item.picture == images.decode(JPEG)).all()


@pytest.mark.parametrize("name", ["snapshot", "basic", *list(CHALLENGES)[:-1], *list(MULTIPART_BODIES)[:-1]])
def test_camera_gives_only_whole_frames(server, name):
    with open_frames(f"http://viewer:{PASSWORD}@{server.address}/{name}") as frames:
        assert all(is_expected_frame(item) for item in islice(frames, 3))


@pytest.mark.parametrize("name", ["snapshot", "mjpeg-one-part"])
def test_camera_gets_one_request_for_each_reading(server, name):
    with open_frames(f"http://{server.address}/{name}", 0.3) as frames:
        assert all(is_expected_frame(item) for item in islice(frames, 3))
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("basic", "no_signal", "refused the user name or password"),
        ("ntlm", "no_signal", "offers no Basic"),
        ("moved", "no_signal", "HTTP 302"),
        ("page", "no_signal", "a web page"),
        ("half", "corrupt", "cut off"),
        ("mjpeg-empty", "no_signal", "without a whole JPEG"),
    ],
)
def test_failure_names_its_cause(server, name, status, reason):
    with open_frames(f"http://viewer:wr0ng@{server.address}/{name}") as frames:
        gap = next(frames)
    assert gap.status == status and reason in gap.reason
    assert {path for path, _ in server.requests} == {f"/{name}"}


@pytest.mark.parametrize("url_template", ["http://viewer:wr0ng@{}/sha256", "http://{}/query?password=wr0ng"])
def test_wrong_password_is_not_retried_at_the_reconnection_rate(server, url_template):
    with open_frames(url_template.format(server.address), duration_s=1) as frames:
        assert all("password" in gap.reason for gap in frames)
    assert sum(bool(login) or "wr0ng" in path for path, login in server.requests) == 1


def test_channels_of_one_recorder_share_the_limit_on_failed_logins(server, tmp_path):
    sources = [f"http://viewer:shared@{server.address}/md5?channel={index}" for index in range(8)]
    rows = edgepest("monitor", "demo", *sources, "--store", tmp_path, "--seconds", 1, "--json", status=1).rows
    assert len({row["camera"] for row in rows if "refused" in row["reason"]}) == 8
    assert sum(bool(login) for _, login in server.requests) == 2


def test_all_channels_resume_after_a_recorder_refuses_logins_briefly(server, monkeypatch):
    monkeypatch.setattr(logins, "RETRY_DELAYS_S", (0.3, 300))
    server.remaining_refusals = 2
    with ExitStack() as stack:
        urls = [f"http://viewer:{PASSWORD}@{server.address}/starting?channel={index}" for index in range(6)]
        channels = [stack.enter_context(open_frames(url, duration_s=20)) for url in urls]
        with ThreadPoolExecutor(len(channels)) as pool:
            assert all(pool.map(lambda frames: is_expected_frame(find_first(frames, Frame)), channels))
    assert server.remaining_refusals == 0


@pytest.mark.parametrize("login", ["", "viewer:hung@"])
def test_hung_channels_do_not_block_a_healthy_one(server, login):
    with ExitStack() as stack:
        healthy = stack.enter_context(open_frames(f"http://{login}{server.address}/snapshot", duration_s=10))
        next(healthy)
        for index in range(4):
            url = f"http://{login}{server.address}/trickle-headers?channel={index}"
            stop = threading.Event()
            stack.callback(stop.set)
            hung = open_camera(url, timeout_s=60).frames(Watching(stop))
            threading.Thread(target=list, args=[hung], daemon=True).start()
        eventually(lambda: sum("trickle" in path for path, _ in server.requests) == 4, 5)
        assert [is_expected_frame(item) for item in islice(healthy, 3)] == [True] * 3


@pytest.mark.parametrize("path", ["basic?key={password}", "text/{password}"])
def test_wrong_password_in_place_of_the_placeholder_is_tried_once(server, path):
    with open_frames(f"http://{server.address}/{path}", duration_s=1, password="wr0ng") as frames:
        assert all(gap.status == "no_signal" for gap in frames)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("value", "password"), [("p#ss", None), ("{password}", "p#ss")])
def test_password_in_the_query_keeps_its_hash_sign(server, value, password):
    with open_frames(f"http://{server.address}/query?password={value}&user=a", password=password) as frames:
        assert is_expected_frame(next(frames))


@pytest.mark.parametrize("name", ["trickle-headers", "trickle-snapshot", "trickle-mjpeg"])
def test_trickling_response_is_reported_and_requested_again(server, name):
    with open_frames(f"http://{server.address}/{name}", timeout_s=0.4) as frames:
        assert next(frames).status == "no_signal"
        eventually(lambda: len(server.requests) > 1, 10)


def test_timeout_s_lets_a_slow_camera_answer(server):
    with open_frames(f"http://{server.address}/slow", timeout_s=0.4) as frames:
        assert next(frames).reason == "the camera does not answer"
    with open_frames(f"http://{server.address}/slow", timeout_s=20) as frames:
        assert is_expected_frame(next(frames))


def test_dead_snapshot_camera_is_reported_between_readings(monkeypatch):
    monkeypatch.setattr(http_camera, "PROBE_INTERVAL_S", 0.1)
    with serve_camera() as server, open_frames(f"http://{server.address}/snapshot", 3600) as frames:
        assert is_expected_frame(next(frames))
        time.sleep(0.7)
        assert len(server.requests) == 1
        server.shutdown()
        server.server_close()
        assert "Connection refused" in next(frames).reason


def test_buffered_esp32_image_is_discarded(server):
    server.buffered_jpeg = images.encode_jpeg(leaf("healthy"))
    with open_frames(f"http://{server.address}/esp32") as frames:
        assert is_expected_frame(next(frames))


def test_flv_stream_is_decoded(server):
    with open_frames(f"http://{server.address}/flv") as frames:
        assert cv2.absdiff(next(frames).picture, leaf("severe")).mean() < 4


def test_self_signed_certificate_is_trusted_only_through_ca_file(tmp_path):
    certificate_files = write_certificate(tmp_path)
    other_certificate, _ = write_certificate(tmp_path, "other")
    with serve_camera(certificate_files) as server:
        url = f"https://viewer:{PASSWORD}@{server.address}/md5"
        for ca_file in (None, other_certificate):
            with open_frames(url, ca_file=ca_file) as frames:
                assert "certificate is not trusted" in find_first(frames, Gap).reason
        assert not server.requests
        with open_frames(url, ca_file=certificate_files[0]) as frames:
            assert is_expected_frame(next(frames))
    arguments = ("monitor", "demo", url, "--store", tmp_path / "store", "--ca-file")
    assert "holds no certificate" in refusal(*arguments, certificate_files[1])
    assert "cannot be read" in refusal(*arguments, tmp_path / "missing.pem")


def test_snapshot_camera_resumes_after_the_monitor_is_suspended(server, tmp_path):
    (tmp_path / "box.toml").write_text(
        'model = "demo"\nstore = "store"\ninterval_s = 0.1\n'
        f'[[camera]]\nsource = "http://viewer@{server.address}/sha256"\ntimeout_s = 1'
    )
    arguments = ("--config", tmp_path / "box.toml", "--password-env", "CAMERA_PASSWORD")
    with monitoring(*arguments, env=os.environ | {"CAMERA_PASSWORD": PASSWORD}) as monitor:
        monitor.until(status="ok")
        monitor.process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        resume_time_s = time.clock_gettime(time.CLOCK_BOOTTIME)
        monitor.process.send_signal(signal.SIGCONT)
        while monitor.until(20, status="ok")["monotonic_s"] < resume_time_s + 0.3:
            pass
        assert PASSWORD not in monitor.stop()
