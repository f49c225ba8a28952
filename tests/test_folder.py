import json

import pytest
from support import edgepest, refusal, write_leaf

from edgepest.core import reference
from edgepest.core.errors import BadInput
from edgepest.core.folder import DEMO_FOLDER, ModelFolder, creating


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def swap_labels(path):
    fields = json.loads(path.read_text())
    path.write_text(json.dumps({**fields, "labels": fields["labels"][::-1]}))


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("manifest.json", cut, "cut off"),
        ("manifest.json", lambda path: path.write_text("[]"), "not a manifest"),
        ("manifest.json", lambda path: path.write_text('{"format_version": 1}'), "architecture"),
        ("manifest.json", lambda path: path.write_text('{"format_version": 2}'), "newer edgepest"),
        ("manifest.json", lambda path: path.unlink(), "has no manifest.json"),
        ("manifest.json", swap_labels, "was changed"),
        ("fp32-*", cut, "100 bytes"),
        ("fp32-*", flip_a_byte, "does not match its hash"),
        ("reference-*", flip_a_byte, "does not match its hash"),
        ("weights-*", lambda path: path.unlink(), "is missing"),
    ],
)
def test_a_damaged_folder_gets_one_message(model, tmp_path, pattern, damage, message):
    damage(next(model.glob(pattern)))
    error = refusal("grade", model, write_leaf(tmp_path / "a.jpg"))
    assert message in error and str(model) in error


def test_a_manifest_saved_again_by_an_editor_still_opens(model):
    path = model / "manifest.json"
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert ModelFolder.open(model).manifest.labels[0] == "healthy"


def test_an_omitted_file_is_not_damage(model, leaves, tmp_path):
    ModelFolder.open(model).keep_only({"fp32", "reference", "familiarity"})
    assert not list(model.glob("weights*"))
    assert edgepest("grade", model, write_leaf(tmp_path / "a.jpg"), "--json").rows[0]["label"]
    assert "no trained weights" in refusal("export", model, leaves)


def test_a_failed_write_leaves_the_old_model(model):
    before = ModelFolder.open(model).manifest
    with pytest.raises(KeyboardInterrupt), creating(model, before, overwrite=True) as folder:
        folder.update(files={})
        raise KeyboardInterrupt
    assert ModelFolder.open(model).manifest == before
    assert [path.name for path in model.parent.iterdir()] == ["model"]


def test_overwriting_never_deletes_a_users_file(model):
    (model / "notes.txt").write_text("mine")
    with (
        pytest.raises(BadInput, match=r"notes\.txt"),
        creating(model, ModelFolder.open(model).manifest, True),
    ):
        pass


def test_the_demo_model_is_a_small_hypest_net_with_its_references():
    folder = ModelFolder.open("demo")
    assert sum(path.stat().st_size for path in DEMO_FOLDER.iterdir()) <= 3_000_000
    assert (folder.manifest.architecture, folder.manifest.purpose) == ("hypest-net", "demo")
    assert len(reference.read(folder.file("reference"))[0]) >= 32
