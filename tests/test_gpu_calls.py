"""Call order, releases and failures, which only a stand-in can show or cause."""

import contextlib
import gc
import json
import re
import shutil
import signal

import numpy as np
import pytest
from stand_ins.install import install
from support import ROOT, edgepest, leaf, refusal, write_leaf, write_video

import edgepest as package
from edgepest.core.folder import ModelFolder
from edgepest.runtime.backends import verification
from edgepest.runtime.gpu import device
from edgepest.runtime.gpu.engines import EngineFile
from edgepest.workflows import gpu_check

each_driver = pytest.mark.parametrize("driver", device.DRIVERS)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def card(monkeypatch):
    return install(monkeypatch)


@pytest.mark.parametrize(
    ("driver", "work"),
    [("cuda-bindings", ["replay"]), ("pycuda", ["upload", "execute", "engine", "download", "download"])],
)
def test_a_reading_allocates_nothing_and_waits_once(exported, monkeypatch, driver, work):
    card = install(monkeypatch, driver)
    grader = package.load(exported)
    card.calls.clear()
    assert grader.grade(leaf("severe")).backend == "tensorrt"
    assert card.calls == ["event", *work, "event", "synchronise", "elapsed"]
    assert sum(kind == "stream" for kind, _ in card.handles) == 1


@each_driver
@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_everything_is_released_in_order(exported, monkeypatch, driver, how):
    card = install(monkeypatch, driver)
    grader = package.load(exported)
    card.calls.clear()
    if how == "closed":
        grader.close()
        grader.close()
    del grader
    gc.collect()
    assert card.calls[:4] == ["destroy context", "destroy context", "destroy engine", "destroy runtime"]
    assert card.is_clean() and (driver == "cuda-bindings" or not card.bound)


AT_START = [
    "create event",
    "allocate",
    "make context",
    "set profile",
    "set shape",
    "bind",
    "upload",
    "synchronise",
]


@each_driver
@pytest.mark.parametrize("call", AT_START)
def test_a_failure_at_the_start_is_reported_and_leaks_nothing(exported, monkeypatch, driver, call):
    card = install(monkeypatch, driver)
    card.failing[call] = 1 if call == "upload" else 2
    with pytest.raises(package.EdgepestError, match=f"failed with cudaErrorUnknown|{call}") as caught:
        package.load(ModelFolder.open(exported).path, "tensorrt", "fp16")
    assert "spurious" not in str(caught.value)
    del caught
    gc.collect()
    assert card.is_clean()


@pytest.mark.parametrize(
    ("driver", "call"),
    [
        *(("cuda-bindings", call) for call in ("event", "replay", "synchronise", "elapsed")),
        *(("pycuda", call) for call in ("event", "upload", "execute", "download", "synchronise", "elapsed")),
    ],
)
def test_a_failure_while_grading_never_gives_the_last_answer(exported, monkeypatch, driver, call):
    card = install(monkeypatch, driver)
    grader = package.load(exported)
    assert grader.grade(leaf("healthy")).label != "severe"
    card.failing[call] = 1
    with pytest.raises(package.EdgepestError):
        grader.grade(leaf("severe"))
    assert grader.grade(leaf("severe")).label == "severe"


@pytest.mark.parametrize(("call", "nth"), [("begin capture", 1), ("execute", 2), ("create replay", 1)])
def test_a_failed_capture_leaves_a_working_engine(exported, card, tmp_path, call, nth):
    card.failing[call] = nth
    run = edgepest("grade", exported, write_leaf(tmp_path / "a.jpg", "severe"), "--json")
    assert "without a CUDA graph" in run.err and (run.rows[0]["backend"], run.rows[0]["label"]) == (
        "tensorrt",
        "severe",
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda values: values * np.nan, "include NaN"),
        (lambda values: values[:, ::-1], "from the reference"),
        (lambda values: values[::-1], "from the reference"),  # right one by one, wrong in a batch
    ],
)
def test_a_wrong_engine_grades_nothing(exported, card, tmp_path, spoil, message):
    card.trt.spoil, photo = spoil, write_leaf(tmp_path / "a.jpg")
    assert message in refusal("grade", exported, photo, "--backend", "tensorrt")
    assert edgepest("build", exported, status=1).out.count("FAILED") == 2
    run = edgepest("grade", exported, photo, "--json")
    assert run.rows[0]["backend"] in ("openvino", "onnxruntime") and "tensorrt fp16 runs" in run.err


@pytest.mark.parametrize(
    ("version", "module"),
    [("10.3.0", "tensorrt"), ("10.13.2", "tensorrt"), ("11.4.0", "tensorrt"), ("1.7.1", "tensorrt_rtx")],
)
def test_every_release_builds_strongly_typed(exported, monkeypatch, version, module):
    card, shares = install(monkeypatch, "", version, module), []
    folder = ModelFolder.open(exported)
    EngineFile.of(folder.file("fp16"), "fp16").build(lambda task, share: shares.append(share))
    assert package.load(exported, "tensorrt", "int8").grade(leaf("severe")).label == "severe"
    assert [build.network.strong for build in card.trt.builds] == [True, True] and shares == [0.25, 1]
    timings = [build.config.timings for build in card.trt.builds]
    assert timings == ([None, None] if module == "tensorrt_rtx" else [b"", b"+"])


@pytest.mark.parametrize("version", ["10.3.0", "10.16.1"])
def test_tensorrt_10_falls_back_to_weak_typing_with_the_marked_layers_pinned(exported, monkeypatch, version):
    card = install(monkeypatch, version=version)
    card.failing["build"] = 1
    assert "weakly typed" in edgepest("build", exported, "--precision", "int8").err
    network, config = vars(card.trt.builds[-1]).values()
    assert not network.strong and config.flags == {"FP16", "INT8", "OBEY_PRECISION_CONSTRAINTS"}
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    assert [layer.precision for layer in layers if "softmax" in layer.name] == ["float32"]
    edgepest("build", exported, "--precision", "fp16", "--weakly-typed")
    assert card.trt.builds[-1].config.flags == {"FP16", "OBEY_PRECISION_CONSTRAINTS"}


@pytest.mark.parametrize(
    ("call", "cause"), [("parse", "an unsupported operator"), ("build", "build went wrong")]
)
def test_a_failed_build_gives_its_first_cause_and_caches_nothing(exported, monkeypatch, call, cause):
    card = install(monkeypatch, "", "11.4.0")
    card.failing[call] = 1
    assert edgepest("build", exported, "--precision", "fp16", status=1).out.strip().endswith(cause)
    assert not EngineFile.of(ModelFolder.open(exported).file("fp16"), "fp16").path.exists()
    assert "no weak typing" in refusal("build", exported, "--weakly-typed")


def test_ctrl_c_stops_a_build(exported, card):
    def interrupt(task, share):
        with contextlib.suppress(KeyboardInterrupt):  # as TensorRT does around a callback
            signal.raise_signal(signal.SIGINT)

    engine = EngineFile.of(ModelFolder.open(exported).file("fp16"), "fp16")
    with pytest.raises(KeyboardInterrupt):
        engine.build(interrupt)
    assert len(card.trt.builds) == 1 and engine.cached() is None


def test_an_engine_is_for_one_graph_gpu_and_release(exported, monkeypatch):
    folder, paths = ModelFolder.open(exported), set()
    for version, name, graph in [("10.3.0", "A", "fp16"), ("10.3.1", "A", "fp16"), ("10.3.0", "B", "fp16")]:
        install(monkeypatch, "", version).name = name
        paths |= {EngineFile.of(folder.file(role), "fp16").path for role in (graph, "fp32")}
    assert len(paths) == 6


def test_an_engine_that_will_not_load_and_a_foreign_timing_cache_are_replaced(exported, card):
    package.load(exported).close()
    card.failing.update(["deserialise", "set timing cache"])
    assert package.load(exported).backend == "tensorrt"
    assert [build.config.timings for build in card.trt.builds] == [b"", b""]


def test_auto_takes_fp16_until_int8_is_measured_faster(exported, card, monkeypatch):
    measure = verification.ReferenceCheck.measure

    def measure_int8_faster(check, backend, variant):
        errors, _ = measure(check, backend, variant)
        return errors, 2.0 if variant.precision == "fp16" else 1.0

    monkeypatch.setattr(verification.ReferenceCheck, "measure", measure_int8_faster)
    assert package.load(exported).precision == "fp16"
    edgepest("build", exported)
    assert package.load(exported).precision == "int8"


def test_a_gate_on_a_gpu_speaks_for_that_gpu_alone(exported, leaves, card, tmp_path):
    model = shutil.copytree(exported, tmp_path / "model")
    card.trt.spoil = lambda values: values[:, ::-1]
    edgepest("export", model, leaves, "--precision", "fp16")
    gates = {
        (g.backend, g.device): g.passed for g in ModelFolder.open(model).manifest.gates if g.graph == "fp16"
    }
    assert gates.pop(("tensorrt", card.name)) is False and list(gates.values()) == [True]
    card.trt.spoil = None
    assert package.load(model).precision == "int8"
    card.name = "Another"
    assert package.load(model).precision == "fp16"


def test_the_jetson_profile_runs_a_jetson_pack(exported, card, tmp_path):
    edgepest("pack", exported, "--for", "jetson", "--out", tmp_path / "model")
    video = write_video(tmp_path / "a.mp4", [leaf("severe")])
    text = (ROOT / "runtime/jetson-orin.toml").read_text()
    (tmp_path / "box.toml").write_text(re.sub(r'"rtsp://.*\npassword_env.*', f'"{video.name}"', text))
    (row,) = edgepest("monitor", "--config", tmp_path / "box.toml", "--json").rows
    assert (row["backend"], row["precision"], row["label"]) == ("tensorrt", "fp16", "severe")


def test_gpu_check_tries_every_engine_with_each_driver(exported, card, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "_TIMING_S", 0.05)
    edgepest("pack", exported, "--for", "jetson", "--precision", "int8", "--out", tmp_path / "model")
    arguments = ("gpu-check", tmp_path / "model", "--sustain", 0.1, "--out", tmp_path / "results.json")
    edgepest(*arguments)
    results = json.loads((tmp_path / "results.json").read_text())
    trials = [(trial["driver"], trial["precision"], trial["cuda_graphs"]) for trial in results["engines"]]
    assert trials == [(d, p, d == "cuda-bindings") for d in device.DRIVERS for p in ("int8", "fp32")]
    assert results["passed"] and [row["device_p50_ms"] for row in results["bench"]] == [0.25] * 2
    card.always_failing.add("begin capture")
    assert "could not be captured" in edgepest(*arguments, status=1).err
    card.always_failing.clear()
    card.trt.spoil = lambda values: values * np.nan
    edgepest(*arguments, status=1)
    assert "NaN" in json.loads((tmp_path / "results.json").read_text())["engines"][0]["fault"]


def test_pycuda_is_tried_when_the_bindings_find_no_gpu(card):
    card.failing["count"] = 1
    assert device.driver().__name__.endswith("py_cuda")
