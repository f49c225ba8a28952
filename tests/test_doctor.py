import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
from stand_ins.install import disable_isolation, install, install_cuda_provider
from support import edgepest, leaf, touch, write_video

from edgepest.bench.sustained import sustain
from edgepest.runtime import clock, doctor
from edgepest.runtime.backends import isolation, probe
from edgepest.runtime.gpu import device, library
from edgepest.runtime.gpu.engines import get_platform_failure
from edgepest.runtime.gpu_diagnostics import diagnose_gpu
from edgepest.runtime.sensors import Sensors

RAILS = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"
ORIN_NANO = {
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic, EABI: aarch64",
    "etc/nvpmodel.conf": "# < POWER_MODEL ID=1 NAME=x >\n< POWER_MODEL ID=1 NAME=7W >",
    "var/lib/nvpmodel/status": "pmode:0001 fmode:quiet",
    "sys/class/thermal/thermal_zone0/temp": "48500\n",
    "sys/class/thermal/thermal_zone1/temp/unreadable": "",
    "sys/class/thermal/thermal_zone2/temp": "100000\n",
    "sys/class/thermal/thermal_zone2/type": "PMIC-Die\n",
    **{f"{RAILS}/in1_label": "VDD_IN\n", f"{RAILS}/in1_input": "5000\n", f"{RAILS}/curr1_input": "1400\n"},
    **{f"{RAILS}/in2_label": "VDD_SOC\n", f"{RAILS}/in2_input": "5000\n", f"{RAILS}/curr2_input": "300\n"},
}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def jetson(tmp_path):
    for name, text in ORIN_NANO.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return Sensors(tmp_path)


def findings(sensors, *sources):
    return {finding.check: finding for finding in doctor.examine(sensors, sensors.root, sources)}


def test_a_sustained_run_reads_heat_power_and_energy(jetson):
    def run():
        (jetson.root / "sys/class/thermal/thermal_zone0/temp").write_text("61000")
        began = time.perf_counter()
        time.sleep(0.2)
        elapsed.append(time.perf_counter() - began)
        return [10.0] * 10 + [20.0] * 10

    elapsed = []
    result = sustain(run, jetson)
    assert (result.first_p50_ms, result.last_p50_ms, result.power_mode, result.power_w) == (10, 20, "7W", 7)
    assert (result.start_temperature_c, result.peak_temperature_c) == (48.5, 61)
    assert result.millijoules_per_reading == pytest.approx(7000 * elapsed[0] / 20, rel=0.3)


def test_a_sound_jetson_has_no_fault(jetson, monkeypatch):
    install(monkeypatch)
    monkeypatch.setattr(np, "__version__", "1.26.4")
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "    GStreamer:      YES (1.20.3)")
    monkeypatch.setattr(clock, "is_trusted", lambda: True)
    found = findings(jetson)
    assert {name for name, finding in found.items() if finding.verdict != "ok"} == {"cameras"}
    assert found["TensorRT"].detail == "TensorRT 10.3.0 built and ran a test engine"
    assert found["JetPack"].detail == "Jetson Linux 36.4"


def test_each_fault_of_a_broken_jetson_has_its_fix(jetson, monkeypatch):
    def no_tensorrt():
        raise device.CudaError("TensorRT is not installed")

    (jetson.root / "etc/nv_tegra_release").write_text("# R36 (release), REVISION: 3.0")
    disable_isolation(monkeypatch)
    monkeypatch.setattr(device, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(device, "load_driver", lambda name: None)
    monkeypatch.setattr(library, "load", no_tensorrt)
    monkeypatch.setattr(np, "__version__", "2.2.6")
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "    GStreamer:      NO")
    monkeypatch.setattr(clock, "is_trusted", lambda: False)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**8))
    fixes = {name: finding.fix for name, finding in findings(jetson, "/dev/video99").items() if finding.fix}
    expected = {
        "JetPack": "6.1",
        "CUDA": "cuda-python==12.6",
        "TensorRT": "nvidia-jetpack",
        "NumPy": "'numpy<2'",
        "OpenCV": "pip uninstall",
        "/dev/video99": "cable",
        "clock": "set-ntp",
        "store disk": "2 GB",
        "engine disk": "2 GB",
    }
    assert fixes.keys() == expected.keys() and all(expected[name] in fix for name, fix in fixes.items())


def test_the_command_tries_a_camera_and_fails_on_a_fault(tmp_path):
    dark = write_video(tmp_path / "dark.mp4", [leaf() // 30])
    rows = edgepest("doctor", write_video(tmp_path / "a.mp4", [leaf()]), dark, "--json", status=1).rows
    assert [(row["verdict"], row["detail"]) for row in rows if row["check"].endswith(".mp4")] == [
        ("ok", "224×224"),
        ("fault", "the picture is too dark"),
    ]


def diagnose(jetson=None):
    release, root = (jetson.jetson_release(), jetson.root) if jetson else (None, Path("/"))
    return {finding.check: finding for finding in diagnose_gpu(release, root)}


@pytest.mark.parametrize("fault", ["build", "deserialise", "execute", "wrong outputs"])
def test_tensorrt_is_ok_only_if_an_engine_runs_correctly(monkeypatch, fault):
    card = install(monkeypatch)
    card.always_failing.add(fault)
    card.trt.spoil = lambda values: values * 1.1
    finding = diagnose()["TensorRT"]
    assert finding.verdict == "fault" and "'.[cuda]'" in finding.fix
    assert "Stand-in 4060 (compute capability 8.9)" in finding.detail and fault in finding.detail
    assert get_platform_failure().read_reason() == finding.detail

    card.always_failing.clear()
    card.trt.spoil = None
    assert diagnose()["TensorRT"].verdict == "ok" and get_platform_failure().read_reason() is None


def test_an_unsupported_gpu_is_named_and_is_no_fault_once_the_cuda_provider_works(monkeypatch):
    card = install(monkeypatch, version="1.7.1", module="tensorrt_rtx")
    card.name, card.major, card.minor = "H100", 9, 0
    finding = diagnose()["TensorRT"]
    assert finding.verdict == "fault" and "not support the H100 (compute capability 9.0)" in finding.detail
    install_cuda_provider(monkeypatch)
    verdicts = {name: finding.verdict for name, finding in diagnose().items()}
    assert verdicts == {"CUDA": "ok", "TensorRT": "note", "CUDA provider": "ok"}


@pytest.mark.parametrize(
    ("source", "timeout_s", "expected_detail", "expected_fix"),
    [
        ("import os; os.kill(os.getpid(), 9)", 60, "ended with signal 9", "nvidia-jetpack"),
        ("import time; time.sleep(60)", 0.5, "did not finish within 0.5 s", "nvidia-jetpack"),
        ("raise ImportError('libnvdla_compiler.so: cannot open')", 60, "libnvdla", "nvidia-l4t-dla-compiler"),
    ],
)
def test_a_tensorrt_that_crashes_hangs_or_lacks_a_library_is_a_fault(
    jetson, monkeypatch, tmp_path, source, timeout_s, expected_detail, expected_fix
):
    (tmp_path / "tensorrt.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(probe, "TIMEOUT_S", timeout_s)
    finding = diagnose(jetson)["TensorRT"]
    assert finding.verdict == "fault" and expected_detail in finding.detail and expected_fix in finding.fix


def test_a_crash_in_the_test_engine_bars_tensorrt(monkeypatch):
    def crash():
        raise isolation.ChildCrashError("its process ended with signal 11")

    install(monkeypatch)
    monkeypatch.setattr(probe, "_run_tensorrt", crash)
    assert diagnose()["TensorRT"].verdict == "fault"
    assert "signal 11" in get_platform_failure().read_reason()


def test_a_render_node_that_cannot_be_opened_is_named(jetson, monkeypatch):
    install(monkeypatch).always_failing.add("count")
    touch(jetson.root, "dev/nvmap", "dev/dri/renderD128")
    monkeypatch.setattr(os, "access", lambda path, mode: "render" not in Path(path).name)
    finding = diagnose(jetson)["CUDA"]
    assert finding.detail == f"no permission to open {jetson.root}/dev/dri/renderD128"
    assert "usermod -aG video,render" in finding.fix


def test_the_probe_graph_is_compiled_from_its_source():
    source = probe.GRAPH.with_suffix(".onnxtxt").read_text()
    assert onnx.printer.to_text(onnx.load(probe.GRAPH)) == onnx.printer.to_text(
        onnx.parser.parse_model(source)
    )
