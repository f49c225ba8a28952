"""Duplicates, splits and folds, and `check`."""

import shutil
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, edgepest, photos_in

from edgepest.core import images
from edgepest.core.errors import BadInput
from edgepest.core.folder import ModelFolder
from edgepest.data import twins
from edgepest.data.families import connected, members
from edgepest.data.photos import Photo
from edgepest.data.split import assign_folds, assign_splits
from edgepest.data.survey import survey

SIDES = st.sampled_from(["train"] * 5 + ["val", "test"])
ROWS = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 25), SIDES), min_size=4, max_size=80)


def made(rows, declared):
    return [Photo(Path(), "", label, side if declared else None) for label, _, side in rows], [
        r[1] for r in rows
    ]


def assert_no_family_crosses(family, sides):
    found = defaultdict(set)
    for number, side in zip(family, sides, strict=True):
        found[number] |= {side} - {"unused"}
    assert all(len(touched) <= 1 for touched in found.values())


@given(rows=ROWS, declared=st.booleans(), test_share=st.sampled_from([0, 0.1]), seed=st.integers(0, 9))
def test_no_family_is_on_two_sides(rows, declared, test_share, seed):
    photos, family = made(rows, declared)
    try:
        sides = assign_splits(photos, family, 0.2, test_share, seed)
    except BadInput:
        return
    assert_no_family_crosses(family, sides)
    assert all(side == "test" for photo, side in zip(photos, sides, strict=True) if photo.split == "test")
    assert "val" in sides and sides == assign_splits(photos, family, 0.2, test_share, seed)


@given(rows=ROWS, declared=st.booleans(), folds=st.integers(2, 5))
def test_folds_hold_out_each_photo_once_and_never_touch_the_test_split(rows, declared, folds):
    photos, family = made(rows, declared)
    try:
        splits = assign_folds(photos, family, folds, 0.15, 0)
    except BadInput:
        return
    barred = {number for number, photo in zip(family, photos, strict=True) if photo.split == "test"}
    for number, *sides in zip(family, *splits, strict=True):
        assert set(sides) == {"unused"} if number in barred else sides.count("test") == 1
    for sides in splits:
        assert_no_family_crosses(family, sides)
        assert {"train", "val", "test"} <= set(sides)


def test_splits_and_folds_have_each_label_in_proportion():
    labels = ["a"] * 200 + ["b"] * 40 + ["c"] * 5
    photos, family = [Photo(Path(), "", label) for label in labels], range(245)

    def held(sides, wanted):
        return Counter(label for label, side in zip(labels, sides, strict=True) if side == wanted)

    assert held(assign_splits(photos, family, 0.15, 0, 0), "val") == {"a": 30, "b": 6, "c": 1}
    assert all(held(s, "test") == {"a": 40, "b": 8, "c": 1} for s in assign_folds(photos, family, 5, 0.15, 0))


def copy_of(path, turns=1, scale=0.8, quality=50):
    picture = np.rot90(images.decode(path.read_bytes())[:, ::-1], turns)
    return images.encode_jpeg(
        cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), quality
    )


@pytest.mark.parametrize(("name", "pairs"), [("rice-pests", 4), ("aphid-grades", 0)])
def test_real_copies_are_found_and_other_photos_are_not(real_data, name, pairs):
    items = survey(photos_in(real_data / name))
    originals = [item.thumbnail for item in items]
    assert len(list(twins.twin_pairs(originals))) == pairs
    copies = [copy_of(item.photo.path, turns=n % 4) for n, item in enumerate(items[:200])]
    thumbnails = originals + [twins.thumbnail(images.decode(copy, twins.DECODED_SIDE)) for copy in copies]
    family = connected(len(thumbnails), twins.twin_pairs(thumbnails))
    assert sum(family[n] == family[len(items) + n] for n in range(200)) >= 198


def test_many_photos_are_not_compared_pair_by_pair(monkeypatch):
    thumbnails = list(np.random.default_rng(0).integers(256, size=(5000, 32, 32), dtype=np.uint8))
    thumbnails += [thumbnails[7].T.copy(), *[thumbnails[9]] * 500]
    assert len(twins._candidates(thumbnails[:5001])) <= 8 * 5001
    found = members(connected(len(thumbnails), twins.twin_pairs(thumbnails)))
    assert [rows for rows in found if len(rows) > 1] == [[7, 5000], [9, *range(5001, 5501)]]


@pytest.fixture
def leaky(few, tmp_path):
    root = tmp_path / "leaky"
    shutil.move(few, root / "train")
    (root / "test/severe").mkdir(parents=True)
    (root / "test/severe/copy.jpg").write_bytes(copy_of(root / "train/severe/0.jpg"))
    (root / "train/severe/1.jpg").rename(root / "test/severe/new.jpg")
    shutil.copy(root / "train/mild/0.jpg", root / "train/moderate/same.JPG")
    (root / "train/mild/cut.jpg").write_bytes((root / "train/mild/2.jpg").read_bytes()[:900])
    return root


def test_check_names_each_fault(leaky):
    (found,) = edgepest("check", leaky, "--json").rows
    assert found["classes"] == {"healthy": 10, "mild": 11, "moderate": 11, "severe": 11}
    assert list(found["unreadable"]) == ["train/mild/cut.jpg"]
    assert [(one["photos"], one["exact"]) for one in found["leaks"] + found["conflicts"]] == [
        (["test/severe/copy.jpg", "train/severe/0.jpg"], False),
        (["train/mild/0.jpg", "train/moderate/same.JPG"], True),
    ]
    assert "near: test/severe/copy.jpg" in edgepest("check", leaky, "--strict", status=1).out


def test_train_drops_a_test_photos_twin_and_eval_knows_a_copy(leaky, tmp_path):
    edgepest("train", leaky, *QUICK, "--out", tmp_path / "m")
    twin = images.photo_hash((leaky / "train/severe/0.jpg").read_bytes())
    assert ModelFolder.open(tmp_path / "m").manifest.split["unused"] == [twin]
    assert edgepest("eval", tmp_path / "m", leaky, "--json").rows[0]["seen_in_training"] == 0
    (leaky / "test/severe/later.jpg").write_bytes(copy_of(leaky / "train/severe/5.jpg"))
    assert edgepest("eval", tmp_path / "m", leaky, "--json").rows[0]["seen_in_training"] == 1
