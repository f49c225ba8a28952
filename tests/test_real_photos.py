"""A briefly trained `compact` on real aphids. docs/results.md has the full runs."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from support import edgepest, mosaic, need, run

import edgepest as package
from edgepest.core import images
from edgepest.core.folder import ModelFolder
from edgepest.models.catalogue import load_network


@pytest.fixture(scope="module")
def compact(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("real") / "compact"
    edgepest("train", real_data / "aphid-grades", "--group-by", r"^Y\d+", "--epochs", 12, "--out", out)
    return out


def pictures(real_data, grade):
    return [images.decode(p.read_bytes()) for p in sorted(real_data.glob(f"aphid-grades/test/{grade}/*.jpg"))]


def test_a_severe_mosaic_is_severe_and_a_healthy_one_is_not(compact, real_data):
    grader = package.load(compact)
    severe = grader.grade(mosaic(pictures(real_data, "severe")))
    assert (severe.label, severe.tiles) == ("severe", 24)
    assert grader.grade(mosaic(pictures(real_data, "healthy"))).label in ("healthy", "mild")


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_fp32_gives_the_checkpoints_label_on_every_test_image(compact, real_data, backend):
    folder, grader, photos = (
        ModelFolder.open(compact),
        package.load(compact, backend, "fp32").with_any_picture(),
        pictures(real_data, "*"),
    )
    scores = load_network(folder).score(np.stack([folder.manifest.framing.fit(photo) for photo in photos]))
    graded = [
        (grader.grade(photo).label, index) for photo, index in zip(photos, scores.argmax(1), strict=True)
    ]
    same = [label == folder.manifest.labels[index] for label, index in graded if label]
    assert all(same) and len(same) >= 0.99 * len(photos)  # the frame check stops the rest


def test_a_copy_in_another_form_gets_the_originals_grade(compact, real_data, tmp_path):
    need(shutil.which("heif-enc"), "heif-enc")
    grader, exif = package.load(compact).with_any_picture(), Image.Exif()
    exif[0x0112] = 6
    for original in sorted(real_data.glob("aphid-grades/test/*/*.jpg"))[::10]:
        photo = Image.open(original)
        photo.rotate(90, expand=True).save(tmp_path / "转.JPG", exif=exif, quality=100, subsampling=0)
        photo.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
        cv2.imwrite(str(tmp_path / "16.png"), cv2.imread(str(original)).astype(np.uint16) * 257)
        cv2.imwrite(str(tmp_path / "16.TIF"), cv2.imread(str(original)).astype(np.uint16) * 257)
        photo.save(tmp_path / "8.png")
        run("heif-enc", "-q", 90, "-o", "a.HEIC", "8.png", cwd=tmp_path)
        expected = grader.grade(original)
        for copy in tmp_path.iterdir():
            found = grader.grade(copy)
            assert found.probabilities == pytest.approx(expected.probabilities, abs=0.1), copy
            assert found.label == expected.label or (expected.confidence or 0) < 0.6, copy


def test_every_real_format_is_graded_or_judged_by_its_picture(compact, real_data):
    rows = edgepest("grade", compact, real_data / "formats", "--any-picture", "--json", status=1).rows
    assert len(rows) > 40 and not [row for row in rows if row["status"] in ("unreadable", "corrupt")]
    assert sum(bool(row["label"]) for row in rows) > 0.8 * len(rows)


def test_scenes_and_faces_get_no_confident_grade_and_leaves_get_a_label(compact, real_data):
    rows = edgepest("grade", compact, real_data / "formats", "--json", status=1).rows
    assert sum(row["status"] == "ok" for row in rows) <= 0.05 * len(rows)
    grader, leaves = package.load(compact), pictures(real_data, "*")
    assert sum(grader.grade(photo).label is None for photo in leaves) <= 0.03 * len(leaves)
