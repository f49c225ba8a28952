"""The counter, trained on drawn insects that are three times its working size."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PHOTO, ZOOM, edgepest, photo, refusal, write_video

import edgepest as package
from edgepest.core import images, machine
from edgepest.core.count_framing import TILE, CountFraming, working_scale
from edgepest.core.counting import Counting
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Size
from edgepest.data.photos import Box, Photo
from edgepest.data.survey import Surveyed
from edgepest.runtime import answers
from edgepest.runtime.confidence import Likeness
from edgepest.runtime.density import Tally, places, whole
from edgepest.runtime.store import pictures
from edgepest.training.counter_loop import density_target, random_crop
from edgepest.workflows.training_set import _boxes

FRAMING = CountFraming(view="insects", input_size=TILE, photo_size=PHOTO, large_photo_size=PHOTO, scale=1)


def test_boxes_train_a_counter_at_their_own_scale(counter, boxes, tmp_path):
    manifest = ModelFolder.open(counter).manifest
    assert (manifest.architecture, manifest.task, manifest.framing.scale) == ("counter", "count", 0.3333)
    (scores,) = edgepest("eval", counter, boxes, "--json", "--out", tmp_path).rows
    assert scores["images"] == 8 and scores["count_mae"] < 1.5 and scores["accuracy"] >= 7 / 8
    assert "count error a photo" in (counter / "report.html").read_text()
    for grade, count in (("healthy", 0), ("moderate", 12)):
        (tmp_path / "set" / grade).mkdir(parents=True)
        (tmp_path / "set" / grade / "a.jpg").write_bytes(images.encode_jpeg(photo(count, 99)[0]))
    (scores,) = edgepest("eval", counter, tmp_path / "set", "--json").rows
    assert (scores["accuracy"], scores["count_mae"]) == (1, None)


def test_each_insect_is_marked_and_the_graph_grades_as_the_reading_does(counter):
    grader, (picture, points) = package.load(counter), photo(12)
    reading = grader.grade(picture)
    distances = np.linalg.norm(np.array(reading.insects)[:, None] - points, axis=2)
    assert abs(reading.count - 12) <= 1 and (distances.min(0) < 4 * ZOOM).sum() >= 11
    (tile,) = grader.manifest.framing.tiles(picture)
    count = grader.runner.run([tile]).outputs["density"].sum()
    expected = grader.manifest.counting.probabilities(count)
    assert grader.runner.run([tile]).outputs["scores"][0] == pytest.approx(expected, abs=1e-3)


def test_a_wide_frame_is_graded_by_its_fullest_area_or_by_other_limits(counter, tmp_path):
    frame = np.vstack([np.hstack([photo(10, 3 * row + n)[0] for n in range(3)]) for row in (20, 21)])
    (path := tmp_path / "frame.jpg").write_bytes(images.encode_jpeg(frame))
    (usual,) = edgepest("grade", counter, path, "--json").rows
    assert usual["count"] == pytest.approx(60, abs=6) and 9 <= usual["graded_count"] < 40
    (leaf,) = edgepest("grade", counter, path, "--limits", "1,50", "--unit", "frame", "--json").rows
    assert (leaf["label"], list(leaf["probabilities"])) == ("50+", ["0", "1-49", "50+"])
    assert leaf["graded_count"] == usual["count"]
    assert package.load(counter).with_limits(unit="30x30").grade(path).graded_count <= 3
    assert "not a unit" in refusal("grade", counter, path, "--unit", "leaf")
    assert "rising" in refusal("grade", counter, path, "--limits", "6,1")
    assert "does not count" in refusal("grade", "demo", path, "--limits", "1,50")


def test_the_monitor_stores_counts_and_marks_its_evidence(counter, tmp_path):
    write_video(tmp_path / "a.mp4", [photo(12)[0]] * 2)
    config = tmp_path / "box.toml"
    config.write_text(f'model = "{counter}"\nstore = "."\nlimits = [5]\n[[camera]]\nsource = "a.mp4"')
    first, second = edgepest("monitor", "--config", config, "--json").rows
    assert edgepest("readings", tmp_path, "--json").rows == [first, second]
    assert (first["label"], len(first["insects"]), second["insects"]) == ("5+", first["count"], None)
    evidence = images.decode((tmp_path / first["evidence"]).read_bytes()).astype(int)
    assert (evidence[..., 2] - evidence[..., 1] > 30).sum() > 500
    plain = images.decode(pictures.plain(tmp_path, first["evidence"]).read_bytes()).astype(int)
    assert (plain[..., 2] - plain[..., 1] > 30).sum() < 200  # the leaf has brown spots
    config.write_text(config.read_text().replace(str(counter), "demo"))
    assert "for a counter" in refusal("monitor", "--config", config)


def test_it_passes_the_gates_and_is_packed_timed_and_explained(counter, boxes, tmp_path):
    model, path = shutil.copytree(counter, tmp_path / "model"), boxes / "test/2.jpg"
    edgepest("export", model, boxes)
    assert {"fp16", "int8-cpu", "int8-tensorrt"} <= ModelFolder.open(model).manifest.files.keys()
    for backend in ["onnxruntime"] if machine.has_saturating_int8() else ["onnxruntime", "openvino"]:
        assert abs(package.load(model, backend, "int8").grade(path).count - 12) <= 1
    edgepest("pack", model, "--for", "cpu", "--out", tmp_path / "box")
    options = ("--backend", "onnxruntime", "--precision", "int8", "--seconds", 0.1, "--json")
    assert edgepest("bench", tmp_path / "box", *options).rows[0]["tiles"] == 2  # at a third of 1080p
    edgepest("explain", model, path, "--out", tmp_path / "why.svg")
    assert " counted" in (tmp_path / "why.svg").read_text()


def test_what_a_counter_cannot_learn_from_is_refused(boxes, few, tmp_path):
    out = ("--out", tmp_path / "model")
    assert "boxes or points" in refusal("train", few, "--model", "counter", *out)
    assert "distill" in refusal("train", few, "--unlabelled", few, *out)
    assert "--model compact" in refusal("train", boxes, "--gan", *out)
    assert "scale from the boxes" in refusal("train", boxes, "--size", 224, *out)
    photos = [{"id": n, "file_name": str(path)} for n, path in enumerate(few.glob("*/*.jpg"))]
    marks = [{"image_id": one["id"], "bbox": [900, 9, 8, 8]} for one in photos]
    (few / "a.json").write_text(json.dumps({"images": photos, "annotations": marks}))
    assert "has a box outside it" in refusal("train", few / "a.json", *out)


@given(width=st.integers(1, 700), height=st.integers(1, 300))
def test_overlapping_tiles_give_each_cell_once(width, height):
    cells = np.random.default_rng(0).integers(255, size=(height, width), dtype=np.uint8)
    picture = np.dstack([cells.repeat(4, 0).repeat(4, 1)] * 3)
    maps = np.stack([tile[::4, ::4, 0] for tile in FRAMING.cut(picture)]).astype(np.float32)
    assert (FRAMING.stitched(maps, images.size_of(picture)) == cells).all()


@given(
    count=st.floats(0, 500),
    limits=st.sets(st.integers(1, 300), min_size=1, max_size=6),
    doubt=st.floats(0.1, 3),
)
def test_the_likeliest_grade_is_the_rounded_counts(count, limits, doubt):
    counting = Counting(limits=sorted(limits), doubt=doubt)
    if abs(count % 1 - 0.5) > 1e-6:
        assert counting.names[counting.probabilities(count).argmax()] == counting.grade(whole(count))


def test_a_colony_on_a_seam_is_one_colony_and_a_smaller_photo_is_graded_whole():
    colony = np.array([[310, 300], [322, 300], [330, 302], [330, 302], [900, 900]], float)
    density = density_target(colony, 240)
    tally = Tally.of(density, Size(960, 960), FRAMING, Counting())
    assert (whole(tally.total), whole(tally.graded)) == (5, 4)
    assert Tally.of(density, PHOTO, FRAMING, Counting()).graded == tally.total
    assert np.abs(np.array(sorted(places(density, 5, Size(960, 960)))) - colony).max() <= 4


@pytest.mark.parametrize("seed", range(8))
def test_a_crop_takes_its_insects_along(seed):
    picture = np.zeros((100, 120, 3), np.uint8)
    picture[29:33, 79:83] = 255
    crop, target = random_crop(picture, np.array([[81.0, 31.0]]), np.random.default_rng(seed))

    def middle(weights, step):
        return [np.average(step * (axis + 0.5), weights=weights) for axis in np.indices(weights.shape)]

    assert target.sum() == pytest.approx(1, abs=0.01)
    assert middle(crop[..., 0], 1) == pytest.approx(middle(target, 4), abs=0.2)


def test_an_odd_quarter_and_a_sliver_give_no_confident_grade(counter):
    grader, frame = package.load(counter), np.hstack([photo(0, seed)[0] for seed in range(4)])
    odd = Likeness(*[np.array([True, True, True, False])] * 2)
    maps = np.zeros((4, TILE.height // 4, TILE.width // 4), np.float32)
    maps[3, 40:45, 40:50] = 1
    pooled, disagree, marks = answers.counted(grader.manifest, maps, odd, *[Size(1280, 320)] * 3)
    assert (np.argmax(pooled), disagree, marks["count"]) == (0, True, 0)
    assert grader.grade(frame[:60]).status == "unfamiliar" and grader.grade(frame).label
    for limits in (50, [1.5, 3]):
        with pytest.raises(package.EdgepestError, match="rising"):
            grader.with_limits(limits)


def test_boxes_follow_a_resized_photo_and_are_refused_for_a_turned_one():
    def boxes_on(marked_on):
        marked = Photo(Path("a.jpg"), "a.jpg", "mild", boxes=(Box("", 10, 20, -4, 4, marked_on=marked_on),))
        return _boxes(Surveyed(marked, "", Size(400, 200), 0, None)).tolist()

    assert (boxes_on((200, 100)), boxes_on(None)) == ([[20, 40, 8, 8]], [[10, 20, 4, 4]])
    with pytest.raises(package.EdgepestError, match="another shape"):
        boxes_on((200, 400))


def test_the_working_scale():
    assert [working_scale(sides) for sides in ([7, 9, 10], [32], [0, 0], [], [2])] == [1, 0.25, 1, 1, 2]
