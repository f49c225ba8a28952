"""`bench --config`: what cameras cost, and how many a device carries."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from support import edgepest, leaf, mosaic, refusal, running, write_leaf

from edgepest.bench import frame_sampler
from edgepest.bench.camera_cost import CameraCost, ModelLatency
from edgepest.bench.capacity import estimate_capacity
from edgepest.bench.descriptions import describe_camera
from edgepest.bench.device_limits import DeviceLimits, read_device_limits
from edgepest.bench.process_usage import ProcessUsage
from edgepest.core import images
from edgepest.core.latency import LatencySummary, LatencyTarget
from edgepest.workflows import bench_config

BRIEF = ("--seconds", 0.05, "--backend", "onnxruntime")
PASSWORD = "hunter2-secret"
LIMITS = DeviceLimits(core_count=4, free_memory_mb=1000)
COST = CameraCost(
    name="row-1",
    frame_size=images.Size(1920, 1080),
    interval_s=1,
    frame_period_s=0.04,
    receive_cores=0.01,
    decode_ms=10,
    decode_cpu_ms=10,
    model_ms=10,
    model_cpu_ms=10,
    processing_ms=10,
    processing_cpu_ms=10,
    memory_mb=1,
    models=[],
    refused_status=None,
)


@pytest.fixture(autouse=True)
def small_warm_up_frame(monkeypatch):
    monkeypatch.setattr(bench_config, "DEFAULT_FRAME_SIZE", images.Size(224, 224))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model_ms": 100}, (8, "model", "model")),
        ({"model_ms": 100, "interval_s": 5}, (40, "model", "model")),
        ({"decode_ms": 290, "decode_cpu_ms": 290}, (10, "cpu", "decode")),
        ({"receive_cores": 0.77}, (4, "cpu", "receive")),
        ({"receive_cores": 0.5, "interval_s": 600}, (6, "cpu", "receive")),
        ({"processing_ms": 130, "processing_cpu_ms": 130}, (20, "cpu", "processing")),
        ({"memory_mb": 250}, (3, "memory", "memory")),
        ({"decode_ms": 1100, "decode_cpu_ms": 1100}, (0, "interval", "decode")),
    ],
)
def test_capacity_names_the_first_resource_to_run_out(changes, expected):
    capacity = estimate_capacity([replace(COST, **changes)], LIMITS)
    assert (capacity.camera_count, capacity.resource, capacity.limited_by) == expected


def test_capacity_keeps_the_mix_of_cameras_and_leaves_out_directories():
    directory = replace(COST, interval_s=None, model_ms=900)
    costs = [replace(COST, model_ms=50), replace(COST, model_ms=300, interval_s=2), directory]
    assert estimate_capacity(costs, LIMITS).camera_count == 8
    assert estimate_capacity([directory], LIMITS) is None


@pytest.mark.parametrize(
    ("target", "expected_count"),
    [
        (LatencyTarget(100, "frame"), 0),
        (LatencyTarget(119, "frame"), 1),
        (LatencyTarget(350, "frame"), 3),
        (LatencyTarget(9000, "frame"), 8),
        (LatencyTarget(22, "input"), None),
    ],
)
def test_frame_target_limits_the_cameras_that_are_due_together(target, expected_count):
    model = ModelLatency("counter@0", "openvino", "int8", 20, LatencySummary(5, 5, 110, 110, target))
    capacity = estimate_capacity([replace(COST, model_ms=100, models=[model])], LIMITS)
    assert capacity.camera_count_within_target == expected_count


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, False), ({"frame_period_s": 2.0}, True), ({"frame_period_s": 2.0, "model_ms": 1900}, False)],
)
def test_slow_camera_is_told_from_slow_device(changes, expected):
    text = describe_camera(replace(COST, **changes))
    assert ("gave a frame only every 2.00 s" in text) == expected


def test_device_limits_follow_a_containers_quota(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")
    limits = read_device_limits(tmp_path)
    assert limits.core_count >= 1 and limits.free_memory_mb > 0
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert read_device_limits(tmp_path).core_count == 0.5


def test_process_usage_includes_a_child_process():
    program = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ntime.sleep(60)"
    usage = ProcessUsage()
    with running(sys.executable, "-c", program, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        own_cpu_s = usage.read_cpu_s()
        usage.track_new_children()
        assert usage.read_cpu_s() - own_cpu_s > 0.25
    assert usage.read_cpu_s() - own_cpu_s > 0.25


@contextmanager
def serve_snapshots(images_by_path):
    """Yield the address of a loopback camera. It answers 401 for any other path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            image = images_by_path.get(self.path)
            body = b"" if image is None else images.encode_jpeg(image, 95)
            self.send_response(200 if body else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Type", "image/jpeg")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def write_config(directory, text):
    (directory / "box.toml").write_text(f'model = "demo"\n{text}')
    return directory / "box.toml"


def test_live_cameras_are_measured_with_their_own_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_sampler, "MAX_INTERVAL_S", 0.02)
    frames = {"/leaf": mosaic([leaf()], (896, 448)), "/night": np.zeros((224, 448, 3), np.uint8)}
    with serve_snapshots(frames) as address:
        config = write_config(
            tmp_path,
            f"""interval_s = 60
            target_ms = 60000
            [[camera]]
            name = "<b>half</b>"
            source = "http://{address}/leaf"
            region = [0, 0, 0.5, 1]
            scale = 0.5
            [[camera]]
            name = "night"
            source = "http://{address}/night"
            interval_s = 30
            [[camera]]
            source = "http://viewer:{PASSWORD}@{address}/locked"
            """,
        )
        page_path = tmp_path / "bench.html"
        run = edgepest("bench", "--config", config, *BRIEF, "--json", "--check", "--out", page_path, status=1)
    half, night = run.whole["cameras"]
    assert (half["frame_width"], half["interval_s"], half["refused_as"]) == (896, 60, None)
    assert (night["frame_width"], night["interval_s"], night["refused_as"]) == (448, 30, "dark")
    assert [camera["models"][0]["tiles"] for camera in (half, night)] == [1, 2]
    assert min(half["decode_ms"], night["model_ms"]) > 0
    model = half["models"][0]
    assert (model["backend"], model["target_scope"], model["passed"]) == ("onnxruntime", "frame", True)
    [(name, reason)] = run.whole["not_measured"].items()
    assert name == f"http://{address}/locked" and "password" in reason
    assert run.whole["max_cameras"] >= 2 and not run.whole["passed"]
    page = page_path.read_text()
    assert "&lt;b&gt;half" in page and "<b>half" not in page and f"NOT MEASURED: {name}" in page
    assert PASSWORD not in run.out + run.err + page


def test_files_are_measured_without_store_broker_or_alerts(tmp_path, video, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("bench opened a connection"))
    for seed in range(6):
        write_leaf(tmp_path / f"trap/{seed}.jpg", seed=seed)
    config = write_config(
        tmp_path,
        f"""box = "box-07"
        [mqtt]
        url = "mqtt://127.0.0.1:1"
        [[camera]]
        source = "{video.name}"
        [[camera]]
        source = "trap/"
        """,
    )
    original_paths = sorted(tmp_path.rglob("*"))
    result = edgepest("bench", "--config", config, "--seconds", 1e-6, "--json").whole
    assert [camera["interval_s"] for camera in result["cameras"]] == [pytest.approx(0.1), None]
    assert sorted(tmp_path.rglob("*")) == original_paths


@pytest.mark.parametrize(
    ("options", "status", "expected_text"),
    [
        (("--interval", 3600, "--target-ms", 60_000), 0, "This config passes."),
        (("--interval", 3600, "--target-ms", 0.001), 1, "FAIL: a latency target is missed."),
        (("--interval", 1e-5, "--target-ms", 60_000), 1, "carries 0 cameras"),
    ],
)
def test_check_fails_on_a_missed_target_or_interval(tmp_path, video, options, status, expected_text):
    config = write_config(tmp_path, f'[[camera]]\nsource = "{video.name}"')
    arguments = ("bench", "--config", config, *BRIEF, *options, "--check")
    assert expected_text in edgepest(*arguments, status=status).out


def test_exit_status_is_1_if_no_camera_can_be_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_sampler, "DIRECTORY_TIMEOUT_S", 0.1)
    (tmp_path / "trap").mkdir()
    config = write_config(tmp_path, '[[camera]]\nsource = "trap/"')
    run = edgepest("bench", "--config", config, *BRIEF, status=1)
    assert "NOT MEASURED: trap/: it gave no readable image" in run.out and "carries" not in run.out


@pytest.mark.parametrize("arguments", [("demo",), ("--frame", "640x480"), ("--sustain", 1)])
def test_config_rejects_options_that_it_would_ignore(arguments):
    assert "--config takes no" in refusal("bench", "--config", "box.toml", *arguments)
