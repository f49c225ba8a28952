import csv
import io
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import edgepest, leaf, mosaic, refusal, write_leaf

import edgepest as package
from edgepest.core.folder import ModelFolder
from edgepest.runtime.backends import open_vino, selection
from edgepest.runtime.grader import Grader

KEYS = (
    "source status label confidence probabilities count tiles inference_ms latency_ms backend precision model"
)


@pytest.fixture(scope="module")
def grader():
    return package.load("demo")


def test_a_path_and_its_array_give_the_same_reading(grader, tmp_path):
    path = write_leaf(tmp_path / "叶.JPG", "severe")
    reading = grader.grade(path)
    assert set(KEYS.split()) <= reading.to_dict().keys()
    assert (reading.status, reading.label, reading.tiles, reading.source) == ("ok", "severe", 1, str(path))
    assert reading.confidence == max(reading.probabilities.values())
    assert 0 < reading.inference_ms <= reading.latency_ms
    assert grader.grade(cv2.imread(str(path))).probabilities == pytest.approx(reading.probabilities, abs=0.02)


def test_one_colony_in_a_wide_frame(grader):
    clean = [leaf("healthy", seed) for seed in range(32)]
    assert grader.grade(mosaic(clean, (1792, 896))).label == "healthy"
    reading = grader.grade(mosaic([*clean[:11], leaf("severe"), *clean[12:]], (1792, 896)))
    assert (reading.label, reading.tiles) == ("severe", 32)


@pytest.mark.parametrize(("value", "status"), [(0, "dark"), (255, "glare"), (128, "blank")])
def test_an_empty_frame_is_never_healthy(grader, value, status):
    reading = grader.grade(np.full((480, 640, 3), value, np.uint8))
    assert (reading.status, reading.label, reading.probabilities) == (status, None, {})


def test_noise_a_printed_time_or_a_sliver_of_leaf_do_not_make_a_frame_gradable(grader):
    grey = np.random.default_rng(0).normal(128, 1, (1080, 1920, 3)).round().astype(np.uint8)
    cv2.putText(grey, "2027-01-02 10:00", (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    night = np.zeros((1080, 1920, 3), np.uint8)
    night[:224, :224] = leaf("healthy")
    assert [grader.grade(frame).status for frame in (grey, night)] == ["blank", "dark"]


def test_nan_is_never_healthy(grader):
    class Broken:
        def infer(self, images):
            return {"scores": np.full((len(images), 4), np.nan, np.float32)}

    reading = Grader(grader.manifest, Broken(), "broken", "fp32").grade(leaf())
    assert (reading.status, reading.label) == ("invalid_output", None)


@pytest.mark.parametrize(
    "image", [None, np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8), np.zeros(9, np.uint8)]
)
def test_what_is_not_a_picture_is_refused(grader, image):
    with pytest.raises(package.EdgepestError, match="Give a"):
        grader.grade(image)


def test_threads_can_share_a_grader(grader):
    pictures = [leaf(grade, seed) for seed in range(20) for grade in ("healthy", "severe")]
    with ThreadPoolExecutor(4) as pool:
        together = [reading.probabilities for reading in pool.map(grader.grade, pictures)]
    assert together == [grader.grade(picture).probabilities for picture in pictures]


def test_one_bad_photo_does_not_stop_a_batch(tmp_path):
    for name in ("1.jpg", "2.jpg", "sub/10.jpg"):
        write_leaf(tmp_path / name)
    (tmp_path / "2.jpg").write_bytes((tmp_path / "2.jpg").read_bytes()[:3000])
    run = edgepest("grade", "demo", tmp_path, tmp_path / "gone.jpg", "--json", status=1)
    assert [row["status"] for row in run.rows] == ["ok", "unreadable", "ok", "unreadable"]
    assert run.err.count("2.jpg") == 1 and "cut off" in run.err and "drawn leaves" in run.err


def test_a_missing_path_and_an_empty_folder(tmp_path):
    assert "no file or folder" in refusal("grade", "demo", tmp_path / "gone")
    assert "holds no photos" in refusal("grade", "demo", tmp_path)
    assert "no model folder" in refusal("grade", tmp_path / "gone", write_leaf(tmp_path / "a.jpg"))


def test_a_file_name_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = write_leaf(tmp_path / '=1+1,"[red]\x1b[2J.jpg').name
    (row,) = csv.DictReader(io.StringIO(edgepest("grade", "demo", name, "--csv").out))
    assert row["source"] == f"'{name}" and row["label"] in json.loads(row["probabilities"])
    assert "\x1b" not in edgepest("grade", "demo", name).out


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_named_back_end_runs_and_is_named(exported, backend, precision):
    frame = mosaic([leaf("severe", seed) for seed in range(4)], (448, 448))
    reading = package.load(exported, backend, precision).grade(frame)
    assert (reading.backend, reading.precision, reading.tiles, reading.label) == (
        backend,
        precision,
        4,
        "severe",
    )


def set_gates(path, **changes):
    """`changes` maps BACKEND_PRECISION to new fields for that gate result."""
    folder = ModelFolder.open(path)
    gates = folder.manifest.gates
    folder.update(gates=[g.model_copy(update=changes.get(f"{g.backend}_{g.precision}", {})) for g in gates])


def test_auto_takes_the_fastest_that_passed(exported, tmp_path):
    model = shutil.copytree(exported, tmp_path / "model")
    set_gates(
        model, openvino_int8={"latency_ms": 0, "faults": ["drift"]}, onnxruntime_int8={"latency_ms": 1e-6}
    )
    grader = package.load(model)
    assert (grader.backend, grader.precision) == ("onnxruntime", "int8")
    with pytest.raises(package.EdgepestError, match=r"failed its gate \(drift\)"):
        package.load(model, "openvino", "int8")


def test_a_back_end_that_is_wrong_on_this_machine_grades_nothing(exported, tmp_path, monkeypatch, caplog):
    model = shutil.copytree(exported, tmp_path / "model")
    set_gates(model, openvino_int8={"latency_ms": 0})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(open_vino.OpenVino, "infer", lambda self, images: {"scores": np.eye(4)[:1]})
    photo = write_leaf(tmp_path / "a.jpg")
    assert "wrongly on" in refusal("grade", model, photo, "--backend", "openvino")
    run = edgepest("grade", model, photo, "--json")
    assert run.rows[0]["backend"] == "onnxruntime" and "wrongly on" in run.err


def test_an_impossible_choice_lists_the_possible():
    with pytest.raises(package.EdgepestError, match="openvino bf16"):
        selection.matching("onnxruntime", "bf16")


def test_a_subfolder_that_cannot_be_opened_fails_alone(tmp_path, monkeypatch):
    for name in ("a/1.jpg", "closed/2.jpg", "z/3.jpg"):
        write_leaf(tmp_path / name)
    scandir = os.scandir

    def guarded(folder):  # permissions would not stop root
        if Path(folder).name == "closed":
            raise PermissionError(13, "Permission denied", str(folder))
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    rows = edgepest("grade", "demo", tmp_path, "--json", status=1).rows
    assert [(Path(row["source"]).name, bool(row["label"])) for row in rows] == [
        ("1.jpg", True),
        ("closed", False),
        ("3.jpg", True),
    ]
