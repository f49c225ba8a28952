import shutil
import sys

import cv2
import numpy as np
import pytest
from support import ROOT, edgepest, refusal, run, write_leaf

from edgepest.core import reference
from edgepest.core.folder import ModelFolder

RELEASED_PACK = ROOT / "tests/formats/pack-1"


@pytest.mark.parametrize(
    ("options", "roles"),
    [
        (["--for", "cpu"], {"int8-cpu"}),
        (["--for", "cpu", "--precision", "fp32"], {"fp32"}),
        (["--for", "jetson"], {"fp16", "int8-tensorrt", "fp32"}),
        (["--for", "jetson", "--precision", "fp16"], {"fp16", "fp32"}),
    ],
)
def test_a_pack_has_only_what_its_box_runs(exported, tmp_path, options, roles):
    edgepest("pack", exported, *options, "--out", tmp_path / "packed")
    full, packed = ModelFolder.open(exported), ModelFolder.open(tmp_path / "packed")
    names = {packed.manifest.files[role].name for role in (*roles, "reference", "familiarity")}
    assert {path.name for path in packed.path.iterdir()} == {"manifest.json", *names}
    assert (packed.manifest.model_id, packed.manifest.gates) == (full.manifest.model_id, full.manifest.gates)


def test_a_cpu_pack_grades_with_or_without_an_export(exported, trained, tmp_path):
    photo = write_leaf(tmp_path / "a.jpg", "severe")
    for model, precision in [(exported, "int8"), (trained, "fp32")]:
        edgepest("pack", model, "--for", "cpu", "--out", tmp_path / "packed", "--overwrite")
        (row,) = edgepest("grade", tmp_path / "packed", photo, "--json").rows
        assert (row["label"], row["precision"].removesuffix("-bf16")) == ("severe", precision)
    assert "leaves out" not in refusal("grade", tmp_path / "packed", photo, "--precision", "int8")


def test_packing_never_costs_a_trained_model(exported, model, tmp_path):
    assert "own folder" in refusal("pack", model, "--for", "cpu", "--out", model, "--overwrite")
    assert "weights" in refusal("pack", exported, "--for", "cpu", "--out", model, "--overwrite")
    assert "no fp16 graph" in refusal(
        "pack", model, "--for", "jetson", "--precision", "fp16", "--out", tmp_path / "p"
    )
    assert ModelFolder.open(model).has("weights")


def test_a_jetson_pack_is_made_and_grades_on_a_cpu_with_the_base_install(exported, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'openvino', 'tensorrt_rtx']))\n"
        "from pathlib import Path; import edgepest\n"
        "from edgepest.core.folder import ModelFolder; from edgepest.workflows.pack import pack\n"
        "pack(ModelFolder.open(sys.argv[1]), 'jetson', [], Path('packed'), False)\n"
        "reading = edgepest.load('packed').grade(sys.argv[2]); print(reading.backend, reading.label)"
    )
    image_path = write_leaf(tmp_path / "a.jpg", "severe")
    output = run(sys.executable, "-c", script, exported, image_path, cwd=tmp_path).stdout
    assert output.split() == ["onnxruntime", "severe"]


def compute_best_match(images, training_images):
    """Return the highest correlation of any image's central half with any part of a training image."""
    height, width = images[0].shape[:2]
    templates = images[:, height // 4 : -height // 4, width // 4 : -width // 4]
    return max(
        cv2.matchTemplate(training_image, template, cv2.TM_CCOEFF_NORMED).max()
        for template in templates
        for training_image in training_images
    )


def read_reference_details(path):
    """Return the reference inputs in grey, less their smooth shading, which any two leaves may share."""
    inputs, _ = reference.read(ModelFolder.open(path).file(reference.ROLE))
    greys = inputs.mean(3, dtype=np.float32)
    return np.stack([grey - cv2.GaussianBlur(grey, (0, 0), 4) for grey in greys])


def test_a_pack_holds_no_training_image_even_from_a_released_source(tmp_path):
    edgepest("pack", RELEASED_PACK, "--for", "cpu", "--out", tmp_path / "packed")
    training_images, packed_images = map(read_reference_details, (RELEASED_PACK, tmp_path / "packed"))
    assert compute_best_match(training_images[:1], training_images) > 0.99
    assert compute_best_match(packed_images, training_images) < 0.5
    assert not list((tmp_path / "packed").glob(ModelFolder.open(RELEASED_PACK).file("reference").name))


def test_a_packs_reference_inputs_do_not_depend_on_the_sources(tmp_path):
    source = ModelFolder.open(shutil.copytree(RELEASED_PACK, tmp_path / "source"))
    inputs, scores = reference.read(source.file(reference.ROLE))
    reference.write(source.path / "inverted.npz", reference.encode_inputs(255 - inputs), scores, {})
    source.update(add={reference.ROLE: source.path / "inverted.npz"})
    packed_inputs = []
    for path in (RELEASED_PACK, source.path):
        edgepest("pack", path, "--for", "cpu", "--out", tmp_path / "packed", "--overwrite")
        packed_inputs.append(reference.read(ModelFolder.open(tmp_path / "packed").file(reference.ROLE))[0])
    assert np.array_equal(*packed_inputs)
