"""The monitor against a real RTSP server on loopback."""

import json
import os
import shutil
import signal
import time
from datetime import datetime
from urllib.parse import quote

import cv2
import numpy as np
import psutil
import pytest
from camera_support import PASSWORD, find_first, open_frames, write_certificate
from fleet_rig import free_port
from rtsp_rig import Rig, h264, serve_digest_proxy
from support import LONG, edgepest, leaf, monitoring, need, write_video

from edgepest.runtime.sources.frames import Frame

PROMISED_S = 10


@pytest.fixture
def rig(tmp_path):
    need(shutil.which("mediamtx") and shutil.which("ffmpeg"), "mediamtx and ffmpeg")
    return Rig(tmp_path)


def clip(tmp_path, grade, size="224x224"):
    source = write_video(tmp_path / "source.mp4", [leaf(grade)] * 50, 25)
    return h264(source, tmp_path / f"{grade}.mp4", size)


def assert_no_password(monitor, errors, store):
    everything = (errors + json.dumps(monitor.rows)).encode()
    everything += b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert PASSWORD.encode() not in everything and quote(PASSWORD).encode() not in everything


def test_each_outage_is_a_gap_with_its_reason_and_readings_resume(rig, tmp_path, record_property):
    severe, healthy = clip(tmp_path, "severe"), clip(tmp_path, "healthy", "448x448")
    store = tmp_path / "store"

    def promptly(event, **wanted):
        began = time.time()
        row = monitor.until(**wanted)
        delay_s = datetime.fromisoformat(row["time"]).timestamp() - began
        record_property(event, round(delay_s, 1))
        assert delay_s < PROMISED_S, event
        return row

    with monitoring("demo", rig.url, "--store", store, "--interval", 0.5) as monitor:
        assert "refused" in monitor.until(status="no_signal")["reason"]  # down at the start
        with rig.server() as server, rig.camera(severe):
            promptly("start", status="ok")
            monitor.until(steady_label="severe")
            server.send_signal(signal.SIGSTOP)
            stalled_at = time.time()
            assert "stopped sending" in promptly("stall", status="no_signal")["reason"]
            graded = [datetime.fromisoformat(row["time"]).timestamp() for row in monitor.rows if row["label"]]
            assert max(graded) < stalled_at + 1.5
            server.send_signal(signal.SIGCONT)
            promptly("after the stall", status="ok")
        promptly("kill", status="no_signal")
        with rig.server("changed"):
            promptly("wrong password", reason="the camera refused the user name or password")
        with rig.server(), rig.camera(healthy):
            promptly("another size", reason="the picture changed from 224×224 to 448×448")
            back = promptly("return at another size", status="ok")
            monitor.until(steady_label="healthy")
        errors = monitor.stop()
    assert (back["label"], back["tiles"], back["source"]) == ("healthy", 1, f"rtsp://{rig.address}")
    assert back["steady_label"] is None
    assert all(row["label"] is row["steady_label"] is None for row in monitor.rows if row["status"] != "ok")
    assert edgepest("readings", store, "--json").rows == monitor.rows
    assert_no_password(monitor, errors, store)


def test_a_stall_is_not_kept_waiting_by_a_long_interval(rig, tmp_path):
    with (
        rig.server() as server,
        rig.camera(clip(tmp_path, "mild")),
        monitoring("demo", rig.url, "--store", tmp_path / "store", "--interval", 3600) as monitor,
    ):
        monitor.until(status="ok")
        server.send_signal(signal.SIGSTOP)
        assert monitor.until(status="no_signal")["label"] is None


@pytest.mark.parametrize("key", ["password_file", "password_env"])
def test_the_aphid_video_with_the_password_kept_apart(real_data, exported, rig, tmp_path, key):
    (tmp_path / "SECRET").write_text(f"{PASSWORD}\r\n  \r\n")
    config = tmp_path / "box.toml"
    config.write_text(
        f'model = "{exported}"\nstore = "store"\nany_picture = true\n'
        f'[[camera]]\nsource = "rtsp://viewer@{rig.address}"\n{key} = "SECRET"'
    )
    with (
        rig.server(),
        rig.camera(real_data / "aphid-video/aphids.mp4"),
        monitoring("--config", config, env=os.environ | {"SECRET": PASSWORD}) as monitor,
    ):
        first = monitor.until(tiles=12 * 7)  # 2560×1440 in tiles of 224
        errors = monitor.stop()
    assert first["label"] in first["probabilities"]
    assert_no_password(monitor, errors, tmp_path / "store")


def test_a_soak_leaks_nothing(rig, tmp_path, record_property):
    readings, reconnects = (100_000, 200) if LONG else (1500, 8)
    fast = h264(clip(tmp_path, "mild"), tmp_path / "fast.mp4", "224x224", 10, "-r", 250)
    levels = []
    with rig.server(), monitoring("demo", rig.url, "--store", tmp_path / "store", "--interval", 0) as monitor:
        process = psutil.Process(monitor.process.pid)
        for _ in range(reconnects):
            with rig.camera(fast):
                for _ in range(readings // reconnects):
                    monitor.until(status="ok")
                levels.append((process.memory_info().rss, process.num_fds(), process.num_threads()))
            monitor.until(status="no_signal")
        monitor.stop()
    memory, descriptors, threads = np.array(levels[1:]).T
    record_property("levels", [(int(row[0]), int(row.max())) for row in (memory, descriptors, threads)])
    assert memory.max() <= 1.1 * memory[0]
    assert descriptors[-3:].min() <= descriptors[0] and threads[-3:].min() <= threads[0]


def test_udp_only_camera_is_read(rig, tmp_path):
    with (
        rig.server(settings=rig.get_udp_settings()),
        rig.camera(clip(tmp_path, "severe"), "udp"),
        open_frames(rig.url) as frames,
    ):
        assert cv2.absdiff(find_first(frames, Frame).picture, leaf("severe")).mean() < 5


def test_self_signed_rtsps_camera_is_trusted_only_through_ca_file(rig, tmp_path):
    certificate, key = write_certificate(tmp_path)
    port = free_port()
    settings = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}"}
    settings |= {"rtspServerCert": str(certificate), "rtspServerKey": str(key)}
    url = f"rtsps://viewer:{PASSWORD}@127.0.0.1:{port}/leaf"
    with rig.server(settings=settings), rig.camera(clip(tmp_path, "severe")):
        with open_frames(url, ca_file=certificate) as frames:
            assert cv2.absdiff(find_first(frames, Frame).picture, leaf("severe")).mean() < 5
        with open_frames(url) as frames:
            assert "certificate is not trusted" in next(frames).reason


@pytest.mark.parametrize("algorithms", [["SHA-256"], ["MD5", "SHA-256"], ["SHA-256", "MD5"]])
def test_digest_login_succeeds_and_a_wrong_password_is_tried_once(rig, tmp_path, algorithms):
    with (
        rig.server(password=None),
        rig.camera(clip(tmp_path, "severe")),
        serve_digest_proxy(rig.port, algorithms) as proxy,
    ):
        with open_frames(f"rtsp://viewer:{PASSWORD}@{proxy.address}/leaf") as frames:
            assert cv2.absdiff(find_first(frames, Frame).picture, leaf("severe")).mean() < 5
        assert proxy.failed_login_count == 0
        with open_frames(f"rtsp://viewer:wr0ng@{proxy.address}/leaf", duration_s=1) as frames:
            assert {gap.reason for gap in frames} == {"the camera refused the user name or password"}
        assert proxy.failed_login_count == 1
