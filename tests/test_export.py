import shutil

import numpy as np
import onnx
import pytest
from stand_ins.install import install
from support import ROOT, edgepest, leaf, photos_in, refusal, write_leaf

from edgepest.core import images, reference
from edgepest.core.folder import ModelFolder
from edgepest.core.settings import read_toml
from edgepest.data.survey import survey
from edgepest.export import pools
from edgepest.export.gate import Gate
from edgepest.export.layers import Topology
from edgepest.export.ranges import Ranges
from edgepest.export.recipes import ExportRecipe
from edgepest.export.views import UNLABELLED, Views, make_views
from edgepest.runtime.backends.variants import BASELINE


def test_export_installs_gated_graphs(exported):
    folder = ModelFolder.open(exported)
    gates = {(gate.backend, gate.precision): gate for gate in folder.manifest.gates}
    for key in [
        (backend, precision) for backend in ("onnxruntime", "openvino") for precision in ("fp32", "int8")
    ]:
        assert gates[key].passed and gates[key].views >= 1000 and gates[key].agreement >= 0.97
        assert list(gates[key].recall) == folder.manifest.labels
    graph = onnx.load(folder.file("int8-cpu"))
    onnx.checker.check_model(graph, full_check=True)
    assert sum(tensor.data_type == onnx.TensorProto.INT8 for tensor in graph.graph.initializer) > 10
    assert {path.name for path in exported.iterdir()} == {
        *("manifest.json", "report.html", "report.json"),
        *(stored.name for stored in folder.manifest.files.values()),
    }


@pytest.mark.parametrize("role", ["fp32", "int8-cpu"])
def test_a_graph_takes_any_batch_of_uint8(exported, role):
    folder = ModelFolder.open(exported)
    inputs, expected = reference.read(folder.file("reference"))
    outputs = BASELINE.start(folder.file(role)).infer(inputs[:5])
    assert list(outputs) == folder.manifest.outputs
    assert outputs["scores"] == pytest.approx(expected[:5], abs=1e-4 if role == "fp32" else 0.2)


def test_calibration_is_balanced_and_the_gate_sees_neither_it_nor_test(exported, leaves):
    manifest, photos = ModelFolder.open(exported).manifest, survey(photos_in(leaves))
    calibration = set(manifest.calibration.photos)
    assert calibration <= set(manifest.split["train"])
    labels = [item.photo.label for item in photos if item.hash in calibration]
    assert {labels.count(label) for label in manifest.labels} == {32}
    judges = {item.hash for item in pools.gate_photos(manifest, photos, 1000)}
    assert judges >= set(manifest.split["val"]) and not judges & (calibration | set(manifest.split["test"]))


def test_test_photos_are_refused_even_under_another_name(model, leaves, tmp_path):
    copy = shutil.copytree(leaves / "test", tmp_path / "copy")
    assert "too few photos to calibrate on" in refusal("export", model, copy)
    assert "no photos for the gate" in refusal("export", model, copy, "--precision", "fp32")


def test_views_differ_and_crops_have_no_label():
    views = make_views([leaf(seed=n)[:64, :64] for n in range(3)], [0, 1, UNLABELLED], 100)
    assert len({view.tobytes() for view in views.inputs}) == len(views.inputs) >= 100
    assert np.bincount(views.truth + 1).tolist() == [len(views.truth) - 16, 8, 8]


def judge(truth, expected, answers):
    views = Views(np.zeros(0), np.array(truth), np.arange(len(truth)) // 2)
    gate = Gate(views, np.eye(2)[expected], ["common", "rare"], 0.97, ROOT)
    return gate.judge(BASELINE, np.eye(2)[answers], 1.0).faults


def test_the_gate_needs_97_percent_agreement():
    assert judge([UNLABELLED] * 1000, [0] * 1000, [1] * 30 + [0] * 970) == []
    assert "96.9% of 1000" in judge([UNLABELLED] * 1000, [0] * 1000, [1] * 31 + [0] * 969)[0]


def test_the_gate_fails_a_lost_class_behind_a_level_accuracy():
    truth = [1] * 20 + [0] * 980
    (fault,) = judge(truth, [1] * 32 + [0] * 968, [0] * 12 + [1] * 8 + [0] * 980)
    assert fault.startswith("recall of rare changes by -60.0%")
    assert judge(truth, truth, [0, *truth[1:]]) == []


def test_the_gate_fails_a_small_but_certain_loss_of_accuracy():
    assert judge([0] * 1000, [0] * 1000, [1] * 20 + [0] * 980)[0].startswith("accuracy changes by -2.0%")


def spoil_first_layer(model, leaves):
    """Give one layer's input a range so wide that INT8 rounds it to nothing."""
    edgepest("calibrate", model, leaves)
    folder = ModelFolder.open(model)
    first = Topology(onnx.load(folder.file("fp32"))).layers[0]
    ranges = Ranges.load(folder.file("calibration"))
    ranges.limits[first.input] *= 1000
    ranges.save(model / "spoilt.npz")
    folder.update(add={"calibration": model / "spoilt.npz"})
    return first.name


def test_a_sensitive_layer_is_found_and_kept_in_float(model, leaves):
    name = spoil_first_layer(model, leaves)
    run = edgepest("export", model, leaves, "--precision", "int8")
    for graph in ("int8-cpu", "int8-tensorrt"):
        assert f"{graph} missed" in run.err and name in ModelFolder.open(model).manifest.float_layers[graph]
    assert run.err.count("kept in float passed the gate") == 2


def test_a_graph_that_still_fails_is_not_installed(model, leaves, tmp_path):
    spoil_first_layer(model, leaves)
    (tmp_path / "r.toml").write_text("max_float_share = 0")
    run = edgepest("export", model, leaves, "--precision", "int8", "--recipe", tmp_path / "r.toml", status=1)
    assert "was not installed" in run.err and not list(model.glob("int8*"))
    photo = write_leaf(tmp_path / "a.jpg")
    assert edgepest("grade", model, photo, "--json").rows[0]["precision"] == "fp32"
    assert "edgepest export" in refusal("grade", model, photo, "--precision", "int8")


def test_the_shipped_recipes(model, leaves, tmp_path):
    edgepest(
        "calibrate", model, leaves, "--recipe", ROOT / "calibration/thorough.toml", "--out", tmp_path / "set"
    )
    copied = {images.photo_hash(path.read_bytes()) for path in (tmp_path / "set").iterdir()}
    assert copied == set(ModelFolder.open(model).manifest.calibration.photos) and len(copied) == 204 + 36 - 64
    recipe = ROOT / "export/strict.toml"
    edgepest("export", model, leaves, "--precision", "fp32", "--recipe", recipe, "--unlabelled", leaves)
    assert ModelFolder.open(model).manifest.gates[0].views >= read_toml(recipe, ExportRecipe).min_views > 1000


@pytest.mark.parametrize("line", ["min_agreement = 0.9", "min_views = 100", "min_agrement = 0.99"])
def test_a_recipe_cannot_loosen_the_gate(trained, leaves, tmp_path, line):
    (tmp_path / "r.toml").write_text(line)
    assert line.split()[0] in refusal("export", trained, leaves, "--recipe", tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("target", "expected_backends"),
    [("jetson", {"onnxruntime", "tensorrt"}), ("cpu", {"onnxruntime", "openvino"})],
)
def test_export_for_a_target_gates_only_its_back_ends(model, leaves, monkeypatch, target, expected_backends):
    def record_backend(gate, variant, graph, progress):
        backends.add(variant.backend)
        return gate.judge(variant, gate.expected, 1.0)

    def make_few_views(inputs, labels, at_least):
        return make_views(inputs, labels, 1)

    backends = set()
    install(monkeypatch)
    monkeypatch.setattr(Gate, "run", record_backend)
    monkeypatch.setattr("edgepest.workflows.export.make_views", make_few_views)
    edgepest("export", model, leaves, "--for", target, "--precision", "fp32")
    assert backends == expected_backends
