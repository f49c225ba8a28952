"""Which TensorRT failures are recorded, how a user retries, and what runs in the meantime."""

import errno
import gc
import os
import signal
import subprocess
import sys

import psutil
import pytest
from stand_ins.install import install, install_cuda_provider
from support import edgepest, leaf, refusal, run, write_leaf

import edgepest as package
from edgepest.core import disk
from edgepest.core.folder import ModelFolder
from edgepest.core.progress import silent
from edgepest.runtime.backends import selection
from edgepest.runtime.box.model_slot import ModelSlot
from edgepest.runtime.gpu import device, failures
from edgepest.runtime.gpu.engines import EngineFile
from edgepest.runtime.gpu.failures import FailureRecord

GIB = 2**30


@pytest.fixture
def card(monkeypatch, tmp_path):
    """TensorRT 11 has no weak typing, so each attempt is one build."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return install(monkeypatch, version="11.4.0")


@pytest.fixture
def grade(exported, tmp_path):
    """Run `grade`, and return the back end and precision that it used, and its messages."""
    image_path = write_leaf(tmp_path / "a.jpg", "severe")

    def run_grade():
        run = edgepest("grade", exported, image_path, "--json")
        gc.collect()  # the stand-in allows one engine at a time
        (row,) = run.rows
        assert row["label"] == "severe"
        return f"{row['backend']} {row['precision']}", run.err

    return run_grade


@pytest.fixture
def fp16_engine(exported, card):
    return EngineFile.of(ModelFolder.open(exported).file("fp16"), "fp16")


def test_a_gpu_that_loads_no_engine_is_tried_once_and_the_cuda_provider_takes_over(card, grade, monkeypatch):
    install_cuda_provider(monkeypatch)
    card.always_failing.add("deserialise")
    variant, messages = grade()
    assert variant == "onnxruntime-cuda fp16"
    assert "Trying onnxruntime-cuda fp16" in messages and "stale" not in messages
    assert len(card.trt.builds) == 2  # the FP16 engine and the probe

    variant, messages = grade()
    assert variant == "onnxruntime-cuda fp16" and len(card.trt.builds) == 2
    assert "test engine on the Stand-in 4060 (compute capability 8.9)" in messages
    assert "Running onnxruntime-cuda fp16 on Stand-in 4060" in messages


def test_build_names_the_gpu_and_does_not_rebuild_its_new_engine(exported, card):
    card.always_failing.add("deserialise")
    run = edgepest("build", exported, "--precision", "fp16", status=1)
    assert "Stand-in 4060 (compute capability 8.9)" in run.out and "stale" not in run.err
    assert run.err.count("Building the fp16 engine with") == 1

    card.always_failing.clear()
    assert "failed here before" in refusal("eval", exported, exported, "--backend", "tensorrt")
    assert "matches the reference" in edgepest("build", exported, "--precision", "fp16").out
    assert package.load(exported).backend == "tensorrt"


@pytest.mark.parametrize(("major", "minor"), [(7, 5), (9, 0)])
def test_tensorrt_rtx_names_an_unsupported_gpu_without_building(exported, monkeypatch, grade, major, minor):
    card = install(monkeypatch, version="1.7.1", module="tensorrt_rtx")
    card.major, card.minor = major, minor
    expected = f"does not support the Stand-in 4060 (compute capability {major}.{minor})"
    assert expected in refusal("build", exported)
    variant, messages = grade()
    assert variant.startswith(("openvino", "onnxruntime ")) and not card.trt.builds
    assert expected in messages and "`cuda` extra" in messages


@pytest.mark.parametrize("call", ["build", "make context"])
def test_one_failed_engine_is_recorded_and_bars_no_other(card, grade, call):
    card.failing[call] = 1
    assert grade()[0] == "tensorrt int8"
    build_count = len(card.trt.builds)
    variant, messages = grade()
    assert variant == "tensorrt int8" and len(card.trt.builds) == build_count
    assert "Skipped tensorrt fp16: it failed here before (TensorRT 11.4.0 could not" in messages


@pytest.mark.parametrize("change", ["gpu", "tensorrt", "driver", "edgepest"])
def test_a_record_holds_for_one_gpu_and_set_of_versions(exported, card, fp16_engine, monkeypatch, change):
    model, (variant,) = ModelFolder.open(exported), selection.matching("tensorrt", "fp16")
    fp16_engine.failure.write_reason("no tactic")
    assert "no tactic" in selection.obstacle(model, variant)
    if change == "gpu":
        card.name = "Another"
    elif change == "tensorrt":
        install(monkeypatch, version="11.4.1")
    elif change == "driver":
        monkeypatch.setattr(device.driver(), "version_text", lambda number: "13.0")
    else:
        monkeypatch.setattr(failures, "__version__", "99.0")
    assert selection.obstacle(model, variant) is None


@pytest.mark.parametrize("call", ["build", "deserialise"])
@pytest.mark.parametrize(
    "cause", ["Error Code 2: OutOfMemory (no further information)", "Cuda Runtime (out of memory)"]
)
def test_running_out_of_memory_is_not_recorded(exported, card, call, cause):
    card.failing[call], card.failure_cause = 1, cause
    with pytest.raises(package.EdgepestError, match="emory"):
        package.load(exported, "tensorrt", "fp16")
    assert package.load(exported).precision == "fp16"


def test_interrupted_builds_are_not_recorded(fp16_engine):
    def interrupt(task, fraction):
        raise KeyboardInterrupt

    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            fp16_engine.build(interrupt)
    assert fp16_engine.failure.read_reason() is None


def test_a_full_disk_does_not_cost_the_gpu_and_is_not_recorded(exported, fp16_engine, grade, monkeypatch):
    def fail_to_write(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(disk, "sync", fail_to_write)
    variant, messages = grade()
    assert variant == "tensorrt fp16" and "was not saved" in messages
    assert "cannot be saved" in edgepest("build", exported, "--precision", "fp16", status=1).out
    assert fp16_engine.failure.read_reason() is None


def test_the_second_crash_during_a_build_is_recorded(fp16_engine):
    script = (
        "import os, pathlib, sys; from edgepest.runtime.gpu.failures import FailureRecord\n"
        "with FailureRecord(pathlib.Path(sys.argv[1]), '').track_attempt(): os._exit(139)"
    )
    reasons = []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script, fp16_engine.failure.path], check=False)
        reasons.append(fp16_engine.failure.read_reason())
    assert reasons == [None, "the process crashed or was killed during each of 2 attempts"]
    fp16_engine.build(silent)
    assert fp16_engine.failure.read_reason() is None


def test_auto_does_not_load_a_refused_engine_again_until_it_is_named(exported, card):
    card.trt.spoil = lambda values: values * 2
    assert package.load(exported, precision="fp32").backend != "tensorrt"
    card.trt.spoil = None
    card.calls.clear()
    assert package.load(exported, precision="fp32").backend != "tensorrt"
    assert "deserialise" not in card.calls
    assert package.load(exported, "tensorrt", "fp32").backend == "tensorrt"
    assert package.load(exported, precision="fp32").backend == "tensorrt"


@pytest.mark.parametrize("driver", device.DRIVERS)
@pytest.mark.parametrize(
    ("is_integrated", "available_gib", "expected_limits"),
    [(False, 6, {}), (True, 6, {"workspace": 2 * GIB}), (True, 1, {"workspace": GIB // 2})],
)
def test_the_workspace_is_limited_where_the_gpu_shares_ram(
    card, fp16_engine, monkeypatch, driver, is_integrated, available_gib, expected_limits
):
    memory = psutil.virtual_memory()._replace(total=8 * GIB, available=available_gib * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setenv(device.DRIVER_VARIABLE, driver)
    card.is_integrated = is_integrated
    fp16_engine.build(silent)
    assert card.trt.builds[0].config.pool_limits == expected_limits


def test_the_cuda_provider_never_moves_to_the_cpu_unannounced(exported, card, monkeypatch):
    session_class = install_cuda_provider(monkeypatch)
    session_class.loaded_providers = ["CPUExecutionProvider"]
    with pytest.raises(package.EdgepestError, match="CUDA provider did not load"):
        package.load(exported, "onnxruntime-cuda")
    session_class.installed_providers = ["CPUExecutionProvider"]
    with pytest.raises(package.EdgepestError, match="--force-reinstall --no-deps onnxruntime-gpu"):
        package.load(exported, "onnxruntime-cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_real_cuda_provider_grades_like_the_cpu(exported, precision):
    (variant,) = selection.matching("onnxruntime-cuda", precision)
    if reason := variant.obstacle():
        pytest.skip(f"needs a GPU: {reason}")
    reading = package.load(exported, variant.backend, precision).grade(leaf("severe"))
    expected = package.load(exported, "onnxruntime", "fp32").grade(leaf("severe"))
    assert reading.probabilities == pytest.approx(expected.probabilities, abs=0.01)


def test_a_monitors_copy_of_a_gpu_model_runs_on_the_cpu(exported, card, tmp_path):
    copy_path = tmp_path / "last-model"
    assert ModelSlot(str(exported), package.load, copy_path).grader.backend == "tensorrt"
    card.always_failing.add("count")  # CUDA now finds no GPU
    reading = ModelSlot(str(tmp_path / "missing"), package.load, copy_path).grader.grade(leaf("severe"))
    assert (reading.label, reading.precision) == ("severe", "fp32") and reading.backend != "tensorrt"


@pytest.mark.parametrize(("signal_name", "is_barred"), [("SIGTERM", False), ("SIGKILL", True)])
def test_two_stop_requests_during_a_build_do_not_count_as_crashes(tmp_path, signal_name, is_barred):
    script = (
        "import pathlib, signal; from edgepest.runtime.gpu.failures import FailureRecord\n"
        "with FailureRecord(pathlib.Path('engine.failed'), '13.0').track_attempt():\n"
        f"    signal.raise_signal(signal.{signal_name})"
    )
    for _ in range(2):
        run(sys.executable, "-c", script, cwd=tmp_path, status=-getattr(signal, signal_name))
    assert bool(FailureRecord(tmp_path / "engine.failed", "13.0").read_reason()) is is_barred
