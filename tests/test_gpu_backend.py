"""What the TensorRT back end must do, on the stand-in and on a real GPU alike, with each driver."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from stand_ins.install import install
from support import edgepest, leaf, mosaic, refusal, write_leaf, write_video

import edgepest as package
from edgepest.core import reference
from edgepest.core.folder import ModelFolder
from edgepest.runtime.backends import selection
from edgepest.runtime.backends.variants import BASELINE
from edgepest.runtime.gpu import device
from edgepest.runtime.gpu.engines import EngineFile

REAL = [
    pytest.param(("real", driver), marks=pytest.mark.gpu, id=f"real-{driver}") for driver in device.DRIVERS
]
PRETEND = [pytest.param(("stand-in", driver), id=f"stand-in-{driver}") for driver in device.DRIVERS]


@pytest.fixture(params=PRETEND + REAL, autouse=True)
def driver(request, monkeypatch, tmp_path):
    kind, name = request.param
    if kind == "stand-in":
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        install(monkeypatch, name)
    else:
        monkeypatch.setenv(device.DRIVER_VARIABLE, name)
        if reason := selection.matching("tensorrt", "fp16")[0].obstacle():
            pytest.skip(f"needs a GPU: {reason}")
    return name


def started(exported, precision):
    folder, (variant,) = ModelFolder.open(exported), selection.matching("tensorrt", precision)
    return closing(variant.start(folder.file(variant.graph))), *reference.read(folder.file("reference"))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_each_precision_grades_a_tiled_frame(exported, precision):
    with closing(package.load(exported, "tensorrt", precision)) as grader:
        reading = grader.grade(mosaic([leaf("severe", seed) for seed in range(12)], (896, 672)))
    assert (reading.backend, reading.precision, reading.tiles, reading.label) == (
        "tensorrt",
        precision,
        12,
        "severe",
    )


def test_any_number_of_pictures_and_the_caller_owns_the_answers(exported, driver):
    opened, inputs, _ = started(exported, "fp32")
    expected = BASELINE.start(ModelFolder.open(exported).file("fp32")).infer(inputs)
    with opened as backend:
        answers = {count: backend.infer(inputs[-count:]) for count in (1, 2, 3, 8, 9, 19, 32)}
        assert backend.device_ms > 0 and backend.replays_graphs == (driver == "cuda-bindings")
    for count, outputs in answers.items():
        for name, values in expected.items():
            assert outputs[name] == pytest.approx(values[-count:], abs=2e-3)
    with pytest.raises(package.EdgepestError, match="released"):
        backend.infer(inputs)


def test_other_threads_can_grade(exported):
    pictures = [leaf(grade) for grade in ("healthy", "severe")] * 4
    with closing(package.load(exported, "tensorrt")) as grader, ThreadPoolExecutor(3) as pool:
        assert [r.label == "severe" for r in pool.map(grader.grade, pictures)] == [False, True] * 4


def test_monitor_builds_on_first_start_and_rebuilds_a_cut_off_engine(exported, tmp_path):
    engine = EngineFile.of(ModelFolder.open(exported).file("fp16"), "fp16")
    engine.path.unlink(missing_ok=True)
    video = write_video(tmp_path / "a.mp4", [leaf("severe")] * 2)
    arguments = ("monitor", exported, video, "--store", tmp_path, "--precision", "fp16", "--json")
    first = edgepest(*arguments)
    assert "Building" in first.err and (first.rows[0]["backend"], first.rows[0]["label"]) == (
        "tensorrt",
        "severe",
    )
    assert "Building" not in edgepest(*arguments).err
    engine.path.write_bytes(engine.path.read_bytes()[:-1000])
    assert "stale or cut off" in edgepest(*arguments).err and engine.cached()


def test_an_engine_that_does_not_match_the_reference_is_refused_by_name(exported, tmp_path):
    folder = ModelFolder.open(shutil.copytree(exported, tmp_path / "model"))
    inputs, scores = reference.read(folder.file("reference"))
    reference.write(
        folder.path / "other.npz", reference.encode_inputs(inputs), np.roll(scores, 1, axis=1), {}
    )
    folder.update(add={"reference": folder.path / "other.npz"})
    error = refusal(
        "grade", folder.path, write_leaf(tmp_path / "a.jpg"), "--precision", "fp16", "--backend", "tensorrt"
    )
    assert "tensorrt fp16" in error and device.find_gpu().name in error and "0.01 is allowed" in error


def test_build_proves_each_engine(exported):
    lines = edgepest("build", exported).out.splitlines()
    assert [line.split(":")[0] for line in lines] == ["fp16", "int8"]
    assert all("matches the reference" in line for line in lines)
    assert edgepest("build", exported).out.count("cached") == 2


def test_bench_gives_device_time_beside_wall_time(exported):
    arguments = (
        "--backend",
        "tensorrt",
        "--precision",
        "fp16",
        "--seconds",
        0.05,
        "--sustain",
        0.1,
        "--json",
    )
    (row,) = edgepest("bench", exported, *arguments).rows
    assert row["device"] == device.find_gpu().name and row["gated"]
    assert 0 < row["device_p50_ms"] <= row["device_p99_ms"] and row["sustained"]["readings"] >= 3
