"""Pictures that pass the frame check, and have lost what small insects are made of."""

import cv2
import numpy as np
import pytest
from support import leaf

import edgepest
from edgepest.core import images
from edgepest.core.manifest import DetailLimits
from edgepest.runtime import detail
from edgepest.runtime.confidence import Likeness, vote


def grey(picture):
    return np.dstack([cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)] * 3)


SPOILT = {
    "colour": lambda picture: (grey(picture) * [1, 0.9, 0.97]).astype(np.uint8),
    "texture": lambda picture: cv2.bilateralFilter(cv2.medianBlur(picture, 7), 9, 30, 9),
    "crispness": lambda picture: cv2.filter2D(picture, -1, np.eye(9) / 9),
}


def test_real_photos_pass_and_spoilt_ones_do_not(real_data):
    photos = [images.decode(path.read_bytes()) for path in sorted(real_data.glob("aphid-photos/train/*.jpg"))]
    assert np.mean([not detail.loss_in(photo, DetailLimits()) for photo in photos]) >= 0.97
    for name, spoil in SPOILT.items():
        low = [detail.measure(spoil(photo))[name] < getattr(DetailLimits(), name) for photo in photos[::3]]
        assert np.mean(low) >= 0.85, name


def test_limits_follow_a_set_that_is_grey_itself():
    photos = [grey(leaf(seed=seed)) for seed in range(5)]
    assert "no colour" in detail.loss_in(photos[0], DetailLimits())
    assert detail.loss_in(photos[0], detail.limits_for(photos)) is None


@pytest.mark.parametrize("shape", [(1, 1), (95, 4000), (121, 97), (4000, 96)])
def test_any_shape_is_measured(shape):
    picture = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    assert detail.loss_in(picture, DetailLimits()) is None


@pytest.mark.parametrize(("grade", "votes"), [("healthy", False), ("severe", True)])
def test_a_loss_of_detail_gives_no_all_clear(monkeypatch, grade, votes):
    monkeypatch.setattr(Likeness, "of", lambda *_: Likeness(np.ones(1, bool), np.ones(1, bool)))
    grader, picture = edgepest.load("demo"), leaf(grade)
    grader._known = "a record, which the demo lacks"
    assert grader.grade(picture).status == "ok"
    grader.manifest = grader.manifest.model_copy(update={"detail_limits": DetailLimits(colour=255)})
    reading = grader.grade(picture)
    assert (reading.status, reading.label, bool(vote(reading))) == ("uncertain", grade, votes)
    assert grader.with_any_picture().grade(picture).status == "ok"
