"""The reference check that a back end passes on a device before it grades."""

import shutil
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from broken_graphs import COMMON_FAULTS, COUNTER_FAULTS, saturate_layer, start_broken_graph
from stand_ins.install import install
from support import ROOT, edgepest, leaf, write_leaf

import edgepest as package
from edgepest.core import disk, machine
from edgepest.core.folder import ModelFolder
from edgepest.export.emulation import emulate
from edgepest.export.gate import Gate
from edgepest.runtime.backends import expected_outputs, isolation, selection, verification
from edgepest.runtime.backends.open_vino import OpenVino
from edgepest.runtime.backends.variants import BASELINE
from edgepest.runtime.backends.verification import ReferenceCheck
from edgepest.workflows import export
from edgepest.workflows.pack import pack

RELEASED_PACK = ROOT / "tests/formats/pack-1"
"""Its reference file has scores only."""
INPUT_COUNT = 8


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def pack_for_jetson(path, tmp_path_factory):
    return pack(ModelFolder.open(path), "jetson", [], tmp_path_factory.mktemp("pack") / "model", False)


@pytest.fixture(scope="module")
def classifier_pack(exported, tmp_path_factory):
    return pack_for_jetson(exported, tmp_path_factory)


@pytest.fixture(scope="module")
def counter_pack(counter, tmp_path_factory):
    return pack_for_jetson(counter, tmp_path_factory)


def find_fault(model, role, fault):
    """Check the graph `role`, broken by `fault`, with INT8's tolerances, which are the widest."""
    variant = replace(BASELINE, precision="int8", graph=role)
    check = ReferenceCheck.load(model, variant)
    expected = {name: values[:INPUT_COUNT] for name, values in check.expected.items()}
    check = replace(check, inputs=check.inputs[:INPUT_COUNT], expected=expected)
    graph = model.file(role)
    if fault is saturate_layer:  # clipping only a tenth hardly changes these small models' outputs
        fault = partial(saturate_layer, clipped_fraction=0.7)
    backend = start_broken_graph(graph, fault, check.inputs) if fault else emulate(graph)
    return check.run(backend, variant).error


@pytest.mark.parametrize("fault", [None, *COMMON_FAULTS])
def test_a_classifiers_pack_refuses_exactly_the_broken_graphs(classifier_pack, fault):
    assert bool(find_fault(classifier_pack, "int8-tensorrt", fault)) == bool(fault)


@pytest.mark.parametrize("fault", [None, *COUNTER_FAULTS])
def test_a_counters_pack_refuses_exactly_the_broken_graphs(counter_pack, fault):
    assert bool(find_fault(counter_pack, "fp32", fault)) == bool(fault)


def scale_openvino_output(monkeypatch, name, factor):
    """Imitate a kernel fault that leaves the scores as they are. Return a list of OpenVINO's calls."""
    infer, calls = OpenVino.infer, []

    def infer_wrongly(backend, images):
        calls.append(len(images))
        outputs = infer(backend, images)
        return {**outputs, name: outputs[name] * factor}

    monkeypatch.setattr(OpenVino, "infer", infer_wrongly)
    return calls


def copy_preferring_openvino(source, tmp_path):
    model = ModelFolder.open(shutil.copytree(source, tmp_path / "model"))
    gates = [
        gate.model_copy(update={"latency_ms": 1.0 if gate.backend == "openvino" else 2.0})
        for gate in model.manifest.gates
    ]
    model.update(gates=gates)
    return model


def write_released_proof(model, variant):
    """Write the cache entry by which version 0.1.0 skips the check."""
    origin, files = find_spec(variant.backend).origin, model.manifest.files
    key = [files[variant.graph].sha256, files["reference"].sha256, variant, variant.device_name()]
    path = disk.cache_file(
        "verified", [*key, machine.cpu_features(), origin, Path(origin).stat().st_ctime_ns]
    )
    path.parent.mkdir(parents=True)
    disk.write_sealed(path, b"1.0")


def test_auto_avoids_a_wrong_embedding_in_a_released_pack_and_checks_it_once(monkeypatch, tmp_path):
    model = copy_preferring_openvino(RELEASED_PACK, tmp_path)
    write_released_proof(model, *selection.matching("openvino", "int8"))
    calls = scale_openvino_output(monkeypatch, "embedding", 1.3)
    for _ in range(2):
        run = edgepest("grade", model.path, write_leaf(tmp_path / "a.jpg", "severe"), "--json")
        assert (run.rows[0]["backend"], run.rows[0]["label"]) == ("onnxruntime", "severe")
        assert "out-of-distribution distances differ" in run.err and sum(calls) == 32


def test_auto_avoids_a_wrong_count(counter, monkeypatch, tmp_path):
    model = copy_preferring_openvino(counter, tmp_path)
    scale_openvino_output(monkeypatch, "density", 0.9)
    assert package.load(model.path).backend == "onnxruntime"
    verdict = verification.read_verdict(model, *selection.matching("openvino", "fp32"))
    assert verdict.error.startswith("its counts differ by 10.0%")


def test_saturation_on_the_exporting_cpu_neither_blocks_int8_nor_fails_its_gate(exported, monkeypatch):
    model, (variant,) = ModelFolder.open(exported), selection.matching("openvino", "int8")
    gate, graph = Gate.on_reference(model), model.file(variant.graph)
    scale_openvino_output(monkeypatch, "embedding", 1.3)
    monkeypatch.setattr(machine, "has_saturating_int8", lambda: False)
    assert variant in export._deciding(variant.graph) and not gate.run(variant, graph).passed

    monkeypatch.setattr(machine, "has_saturating_int8", lambda: True)
    assert list(map(str, export._deciding(variant.graph))) == ["onnxruntime int8"]
    with pytest.raises(package.EdgepestError, match="has no VNNI"):
        gate.run(variant, graph)


def test_a_verified_cpu_runs_no_reference_input_at_later_starts(monkeypatch, tmp_path):
    model = copy_preferring_openvino(RELEASED_PACK, tmp_path)
    calls = scale_openvino_output(monkeypatch, "embedding", 1)
    assert [package.load(model.path).backend for _ in range(2)] == ["openvino"] * 2
    assert sum(calls) == 32


def test_a_gpu_is_checked_against_one_cached_cpu_run(exported, monkeypatch):
    install(monkeypatch)
    run_exactly, graphs = expected_outputs.run_exactly, []

    def record_run(graph, inputs):
        graphs.append(graph)
        return run_exactly(graph, inputs)

    monkeypatch.setattr(expected_outputs, "run_exactly", record_run)
    for _ in range(2):
        package.load(exported, "tensorrt", "int8").close()
    assert graphs == [ModelFolder.open(exported).file("int8-tensorrt")]


def test_a_gpu_starts_where_onnx_runtime_aborts(exported, classifier_pack, monkeypatch, caplog):
    def abort(function, *arguments, timeout_s):
        raise isolation.ChildCrashError("its process ended with signal 6")

    install(monkeypatch)
    monkeypatch.setattr(isolation, "call_isolated", abort)
    monkeypatch.setattr(expected_outputs.log, "handlers", [caplog.handler])
    package.load(classifier_pack.path, "tensorrt", "int8").close()
    assert "Only the scores" not in caplog.text
    assert package.load(exported, "tensorrt", "int8").grade(leaf("severe")).label == "severe"
    assert "Only the scores are checked" in caplog.text
