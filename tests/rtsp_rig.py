"""A real RTSP server on loopback, and cameras that publish to it."""

import json
import re
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

from camera_support import PASSWORD, is_digest_valid
from fleet_rig import free_port
from support import eventually, running


def h264(source, out, size, keyframe_every=25, *options):
    """As a camera encodes: no frames out of order, and keyframes at a fixed rate."""
    coding = ("-c:v", "libx264", "-preset", "veryfast", "-bf", 0, "-g", keyframe_every, "-sc_threshold", 0)
    command = ("ffmpeg", "-v", "error", "-i", source, "-an", "-r", 25, "-s", size, *coding, *options, out)
    subprocess.run(list(map(str, command)), check=True)
    return out


class Rig:
    def __init__(self, directory):
        self._directory = directory
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}/leaf"
        self.url = f"rtsp://viewer:{PASSWORD}@{self.address}"

    def _is_listening(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def get_udp_settings(self):
        rtp_port = free_port() // 2 * 2
        addresses = {"rtpAddress": f"127.0.0.1:{rtp_port}", "rtcpAddress": f"127.0.0.1:{rtp_port + 1}"}
        return {"rtspTransports": ["udp"], **addresses}

    @contextmanager
    def server(self, password=PASSWORD, settings=None):
        """With no `password`, anyone may read."""
        reader = {"user": "viewer", "pass": password} if password else {"user": "any"}
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {**reader, "permissions": [{"action": "read"}]},
        ]
        defaults = {
            "logLevel": "error",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "authInternalUsers": users,
            "paths": {"all_others": {}},
        }
        (self._directory / "server.yml").write_text(json.dumps(defaults | (settings or {})))
        with running("mediamtx", "server.yml", cwd=self._directory) as process:
            eventually(self._is_listening)
            yield process

    def camera(self, video, transport="tcp"):
        loop = ("-v", "fatal", "-re", "-stream_loop", -1, "-i", video, "-an", "-c", "copy")
        return running("ffmpeg", *loop, "-f", "rtsp", "-rtsp_transport", transport, f"rtsp://{self.address}")


class _DigestProxyHandler(socketserver.StreamRequestHandler):
    def read_request(self):
        while self.rfile.peek(1)[:1] == b"$":  # an RTCP report
            self.rfile.read(int.from_bytes(self.rfile.read(4)[2:], "big"))
        return b"".join(iter(lambda: self.rfile.readline().replace(b"\r\n", b"\n") or b"\n", b"\n")).decode()

    def challenge(self, headers):
        challenges = "".join(
            f'WWW-Authenticate: Digest realm="camera", nonce="1", algorithm="{algorithm}"\r\n'
            for algorithm in self.server.algorithms
        )
        self.wfile.write(f"RTSP/1.0 401 Unauthorized\r\nCSeq: {headers['CSeq']}\r\n{challenges}\r\n".encode())

    def relay_responses(self, upstream):
        with suppress(OSError, ValueError):
            shutil.copyfileobj(upstream.makefile("rb", buffering=0), self.wfile)

    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream,
        ):
            threading.Thread(target=self.relay_responses, args=[upstream], daemon=True).start()
            while request := self.read_request():
                method, url, _ = request.split(" ", 2)
                headers = dict(re.findall(r"^([\w-]+): (.*)$", request, re.MULTILINE))
                authorization = headers.get("Authorization", "")
                if is_digest_valid(authorization, method, url):
                    anonymous = request.replace(f"Authorization: {authorization}\n", "")
                    upstream.sendall(f"{anonymous}\n".replace("\n", "\r\n").encode())
                else:
                    self.server.failed_login_count += bool(authorization)
                    self.challenge(headers)
            upstream.shutdown(socket.SHUT_RDWR)


@contextmanager
def serve_digest_proxy(upstream_port, algorithms):
    """Require a Digest login in front of a server, which has no SHA-256 of its own."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _DigestProxyHandler) as server:
        server.daemon_threads = True
        server.upstream_port = upstream_port
        server.algorithms = algorithms
        server.failed_login_count = 0
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
