import re
from dataclasses import fields

import numpy as np
import onnx
import pytest
from support import edgepest, refusal, write_leaf

from edgepest.bench import frames
from edgepest.bench.suite import Bench
from edgepest.bench.timing import Timing
from edgepest.core import images, reference
from edgepest.core.errors import BackendUnavailable
from edgepest.core.folder import ModelFolder
from edgepest.runtime.backends.variants import BASELINE
from edgepest.runtime.frame_check import frame_fault
from edgepest.runtime.grader import Grader

BRIEF = ("--seconds", 0.05)


def test_each_back_end_and_precision_is_timed_beside_eager(exported):
    rows = edgepest("bench", exported, *BRIEF, "--json").rows
    ways = {(row["backend"], row["precision"]) for row in rows}
    assert ways >= {
        ("pytorch", "fp32"),
        *((b, p) for b in ("onnxruntime", "openvino") for p in ("fp32", "int8")),
    }
    for row in rows:
        assert 0 < row["p50_ms"] <= row["p90_ms"] <= row["p99_ms"]
        assert min(row["end_to_end_p50_ms"], row["first_call_ms"], row["memory_mb"]) > 0
        assert (row["target_ms"], row["passed"], row["tiles"]) == (None, None, 45) and "cores" in row[
            "hardware"
        ]
        assert row["speedup_over_eager"] == pytest.approx(rows[0]["p50_ms"] / row["p50_ms"], abs=0.01)


def test_a_missed_target_fails_only_under_check():
    arguments = ("bench", "demo", "--backend", "onnxruntime", *BRIEF, "--frame", "448x224", "--target-ms")
    assert "FAIL against the target of 0.001 ms per frame" in edgepest(*arguments, 0.001).out
    assert "drawn leaves" in edgepest(*arguments, 0.001, "--check", status=1).out
    assert "pass against" in edgepest(*arguments, 60_000, "--check").out


@pytest.fixture
def fixed_timings(monkeypatch):
    """OpenVINO is the faster for one input, and ONNX Runtime for a frame."""

    def get_timing(bench, folder, variant):
        input_ms, frame_ms = {"openvino": (4.0, 200.0), "onnxruntime": (7.8, 181.0)}[variant.backend]
        values = dict.fromkeys((field.name for field in fields(Timing)), 1)
        values |= {
            "p50_ms": input_ms,
            "end_to_end_p50_ms": frame_ms,
            "device_p50_ms": None,
            "sustained": None,
        }
        return Timing(**values)

    monkeypatch.setattr(Bench, "_time", get_timing)


@pytest.mark.parametrize(
    ("options", "status", "expected_best", "expected_verdicts"),
    [
        ((), 0, "openvino int8, pass", [(22, "input", True), (22, "input", True)]),
        (("--target-ms", 22), 1, "onnxruntime int8, FAIL", [(22, "frame", False), (22, "frame", False)]),
        (("--target-ms", 190), 0, "onnxruntime int8, pass", [(190, "frame", True), (190, "frame", False)]),
    ],
)
def test_verdict_and_best_row_follow_the_targets_scope(
    fixed_timings, options, status, expected_best, expected_verdicts
):
    arguments = ("bench", "demo", "--precision", "int8", "--check", *options)
    text = edgepest(*arguments, status=status).out
    assert f"Best: {expected_best}." in text and "within the paper's 22 ms per model input" in text
    rows = edgepest(*arguments, "--json", status=status).rows
    assert [(row["target_ms"], row["target_scope"], row["passed"]) for row in rows] == expected_verdicts
    assert {(row["paper_target_ms"], row["within_paper_target"]) for row in rows} == {(22, True)}


def test_frame_option_sets_the_size_and_tile_count():
    [row] = edgepest("bench", "demo", "--backend", "onnxruntime", *BRIEF, "--frame", "672×448", "--json").rows
    assert (row["frame_width"], row["frame_height"], row["tiles"]) == (672, 448, 6)


@pytest.mark.parametrize("text", ["1280x720", "1280X720", "1280×720", " 1280 x 720 "])
def test_frame_size_accepts_each_separator(text):
    assert frames.parse_frame_size(text) == (1280, 720)


@pytest.mark.parametrize("text", ["", "1080p", "1280", "-1x720", "1.5x720", "0x720", "31x32", "16385x720"])
def test_invalid_frame_size_is_named(text):
    assert "The frame" in refusal("bench", "demo", f"--frame={text}")


@pytest.mark.parametrize("size", [(32, 32), (320, 240), (1080, 1920), (1920, 1080), (3840, 2160)])
def test_synthetic_frame_passes_the_frame_check_at_any_scale(size):
    frame = frames.draw_frame(images.Size(*size))
    assert images.size_of(frame) == size
    for scale in (1, 0.5, 0.25, 0.12, 0.06):
        assert frame_fault(images.scaled(frame, scale), wide=True) is None, scale


def test_refused_frame_is_not_timed():
    with pytest.raises(BackendUnavailable, match="too dark"):
        frames.grade_in_full(Grader.open("demo", "onnxruntime"), np.zeros((224, 224, 3), np.uint8))


def test_page_plots_each_row_against_both_targets(fixed_timings, tmp_path):
    path = tmp_path / "new/bench.html"
    for _ in range(2):  # its own page may be replaced
        edgepest("bench", "demo", "--precision", "int8", "--target-ms", 190, "--out", path)
    page = path.read_text()
    assert not re.search(r"<script|https?:|src=", page)
    rows = re.findall(r'<rect class="(\S+)" x="0.00%" width="(\S+)%".*?"target" x1="(\S+)%"', page, re.DOTALL)
    assert [row[0] for row in rows] == ["segment-0", "missed", "segment-0", "segment-0"]
    ratios = [float(bar_width) / float(target_x) for _, bar_width, target_x in rows]
    assert ratios == pytest.approx([181 / 190, 200 / 190, 7.8 / 22, 4 / 22], abs=0.001)


def test_invalid_page_path_fails_before_timing(fixed_timings, tmp_path, monkeypatch):
    (path := tmp_path / "notes.html").write_text("notes")
    (tmp_path / "directory.html").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(Bench, "run_all", lambda *_: pytest.fail("the timing started"))
        assert "--overwrite" in refusal("bench", "demo", "--out", path)
        assert ".html" in refusal("bench", "demo", "--out", tmp_path / "bench.json")
        assert "not a file" in refusal("bench", "demo", "--out", tmp_path / "directory.html", "--overwrite")
        assert "in the way" in refusal("bench", "demo", "--out", path / "bench.html")
    assert path.read_text() == "notes"
    edgepest("bench", "demo", "--precision", "int8", "--out", path, "--overwrite")
    assert "<svg" in path.read_text()


def test_prepared_folders_are_timed_against_the_papers(prepared):
    rows = edgepest("bench", prepared, "--backend", "openvino", "--precision", "int8", *BRIEF, "--json").rows
    assert [(row["model"], row["target_ms"]) for row in rows] == [
        ("aphid-resnetswin", 14),
        ("hypest-net", 22),
    ]


@pytest.mark.parametrize("name", ["aphid-resnetswin", "hypest-net"])
def test_both_architectures_export_faithfully(prepared, name):
    folder = ModelFolder.open(prepared / name)
    inputs, expected = reference.read(folder.file("reference"))
    scores = BASELINE.start(folder.file("fp32")).infer(inputs[::11])["scores"]
    assert scores == pytest.approx(expected[::11], abs=2e-3)
    assert [(o.domain, o.version) for o in onnx.load(folder.file("int8-cpu")).opset_import] == [("", 19)]


def test_prepared_folders_grade_nothing(prepared, tmp_path):
    photo = write_leaf(tmp_path / "a.jpg")
    assert "random weights" in refusal("grade", prepared / "hypest-net", photo)
    assert "random weights" in refusal(
        "monitor", prepared / "hypest-net", "/dev/video99", "--store", tmp_path
    )


def test_prepare_never_replaces_a_trained_model(model):
    model.rename(model.with_name("aphid-resnetswin"))
    assert "holds a trained model" in refusal("bench", "--prepare", model.parent)


def test_damage_found_while_timing_is_reported_as_damage(model):
    graph = next(model.glob("fp32-*"))
    graph.write_bytes(graph.read_bytes()[::-1])
    assert "does not match its hash" in refusal("bench", model, "--backend", "onnxruntime", *BRIEF)


def test_check_needs_a_target(trained):
    assert "--target-ms" in refusal("bench", trained, "--check")
