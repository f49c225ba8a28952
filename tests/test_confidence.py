"""When a model says that it is unsure, or gives no label."""

import numpy as np
import pytest
from support import camera_reading, edgepest, leaf, mosaic, write_video

import edgepest as package
from edgepest.core import images
from edgepest.core.familiarity import Familiarity
from edgepest.core.folder import ModelFolder
from edgepest.evaluation.metrics import calibration_error
from edgepest.export.gate import Gate
from edgepest.runtime.confidence import Likeness, vote
from edgepest.runtime.grader import Grader


def wall(seed=0):
    bricks = np.random.default_rng(seed).integers([40, 40, 120], [90, 100, 220], (14, 7, 3), np.uint8)
    return bricks.repeat(16, 0).repeat(32, 1)


def cloud(count, seed, sides=300):
    """Embeddings that vary much along a few directions and little along the rest."""
    spreads = np.where(np.arange(sides) < 10, 1, 0.1)
    return (4 + spreads * np.random.default_rng(seed).normal(size=(count, sides))).astype(np.float32) ** 2


@pytest.fixture(scope="module")
def known():
    return Familiarity.fit(cloud(400, 0), np.arange(400))


def test_new_photos_of_the_same_kind_are_familiar_and_others_are_not(known, tmp_path):
    known.save(tmp_path / "a.npz")
    stored, odd = Familiarity.load(tmp_path / "a.npz"), cloud(50, 2)
    odd[:, 100:140] *= 1.3  # less than the usual photos differ, but in a way that they never do
    assert (stored.distances(cloud(500, 1)) < stored.unusual).mean() > 0.94
    assert (stored.distances(odd) > stored.unfamiliar).all()


def test_copies_of_a_photo_do_not_narrow_the_limits():
    copied = Familiarity.fit(cloud(30, 0).repeat(8, 0), np.arange(30).repeat(8))
    assert (copied.distances(cloud(200, 1)) < copied.unfamiliar).all()


@pytest.mark.parametrize(
    ("odd", "confidence", "doubt", "votes"),
    [(0, 0.9, None, True), (0, 0.55, "likely", True), (11, 0.9, None, True), (15, 0.9, "photos", False)],
)
def test_a_frame_is_judged_by_its_share_of_odd_tiles(known, odd, confidence, doubt, votes):
    likeness = Likeness.of(np.r_[2 * cloud(odd, 3), cloud(24 - odd, 4)], known)
    reason = likeness.doubt(confidence)
    assert (reason and reason.split()[-1], bool(vote(camera_reading(reason=reason)))) == (doubt, votes)
    assert not likeness.refused and Likeness.of(np.r_[2 * cloud(18, 3), cloud(6, 4)], known).refused


@pytest.mark.parametrize(("rest", "votes"), [("healthy", False), ("mild", True)])
def test_an_odd_tile_raises_no_alarm_and_no_all_clear(known, rest, votes):
    manifest = ModelFolder.open("demo").manifest

    class OneOddTile:
        def infer(self, tiles):
            scores = np.eye(4, dtype=np.float32)[[3] + [manifest.labels.index(rest)] * (len(tiles) - 1)]
            return {"scores": scores, "embedding": np.r_[2 * cloud(1, 3), cloud(len(tiles) - 1, 4)]}

    reading = Grader(manifest, OneOddTile(), "", "", known).grade(mosaic([leaf()], (672, 448)))
    assert (reading.status, reading.label, bool(vote(reading))) == ("uncertain", rest, votes)


def test_a_wall_gets_no_label_unless_any_picture_is_allowed(trained, leaves, tmp_path):
    (path := tmp_path / "wall.jpg").write_bytes(images.encode_jpeg(wall()))
    edgepest("pack", trained, "--for", "cpu", "--out", tmp_path / "box")
    (refused,) = edgepest("grade", tmp_path / "box", path, "--json", status=1).rows
    assert (refused["status"], refused["label"], refused["probabilities"]) == ("unfamiliar", None, {})
    assert edgepest("grade", trained, path, "--any-picture", "--json").rows[0]["label"]
    grader = package.load(trained)
    assert grader.grade(mosaic([wall(seed) for seed in range(5)])).status == "unfamiliar"
    assert grader.grade(mosaic([wall(), leaf("severe"), leaf("severe", 1)])).label
    assert grader.with_any_picture().grade(wall()).label and not grader.grade(wall()).label
    (scores,) = edgepest("eval", trained, leaves, "--json").rows
    assert scores["refused"] == 0 and sum(scores["statuses"].values()) == 40


@pytest.mark.parametrize("allowed", [False, True])
def test_a_camera_that_faces_a_wall_has_no_steady_grade(trained, tmp_path, allowed):
    write_video(tmp_path / "a.mp4", [wall()] * 5)
    settings = f'model = "{trained}"\nstore = "."\nany_picture = {str(allowed).lower()}\n'
    (tmp_path / "box.toml").write_text(f'{settings}[[camera]]\nsource = "a.mp4"')
    last = edgepest("monitor", "--config", tmp_path / "box.toml", "--json", status=int(not allowed)).rows[-1]
    assert (last["status"] != "unfamiliar", bool(last["steady_label"])) == (allowed, allowed)


def test_a_graph_whose_embeddings_drift_fails_the_gate(known, trained):
    folder = ModelFolder.open(trained)
    gate = Gate(None, None, [], 0, folder.file("reference"), known, cloud(100, 5))
    assert gate.drift(cloud(100, 5) * 1.001) is None
    assert "refuses 100.0% of the views" in gate.drift(cloud(100, 5) * 2)


def test_calibration_error_tells_overconfidence_from_luck():
    confidence = np.repeat([0.5, 0.6, 0.7, 0.8, 0.9], 100)
    right = np.tile(np.arange(100), 5) < 100 * confidence - 0.5
    assert calibration_error(confidence, right)[0] == pytest.approx(0)
    error, limit = calibration_error(confidence + 0.1, right)
    assert error == pytest.approx(0.1) and 0.03 < limit < 0.05


def test_a_guess_has_no_say_in_the_steady_grade():
    shares = ({"a": 0.24, "b": 0.29, "c": 0.24, "d": 0.23}, {"a": 0.05, "b": 0.46, "c": 0.44, "d": 0.05})
    assert [vote(camera_reading(label="b", probabilities=one)) for one in shares] == [None, "b"]
