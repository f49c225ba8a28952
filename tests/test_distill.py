"""A student learns from a teacher, and neither sees the photos that judge it."""

import json
import shutil

import numpy as np
import pytest
from support import QUICK, TINY, edgepest, refusal, write_leaf

import edgepest as package
from edgepest.core.folder import ModelFolder
from edgepest.data.drawn import write_drawn_set
from edgepest.data.photos import TEST, TRAIN
from edgepest.workflows.distill import FolderTeacher
from edgepest.workflows.trials import Lab


@pytest.fixture
def taught(monkeypatch):
    """Each trial that had a teacher, with its lessons."""
    calls, lessons = [], FolderTeacher.lessons

    def noted(self, lab, trial):
        calls.append((trial, lessons(self, lab, trial)))
        return calls[-1][1]

    monkeypatch.setattr(FolderTeacher, "lessons", noted)
    return calls


def test_unlabelled_photos_carry_the_teachers_knowledge(trained, leaves, tmp_path, taught):
    write_drawn_set(tmp_path / "data/train", per_grade=4, seed=5)
    shutil.copytree(leaves / "test", tmp_path / "data/test")
    site = shutil.copytree(leaves / "train", tmp_path / "site")
    shutil.copy(next(leaves.glob("test/*/*.jpg")), site / "copy.jpg")
    options = ("--model", TINY, "--no-pretrained", "--epochs", 200, "--out", tmp_path / "student")
    (tmp_path / "r.toml").write_text("patience = 200\nbatch = 32")
    run = edgepest(
        "distill", trained, tmp_path / "data", "--unlabelled", site, "--recipe", tmp_path / "r.toml", *options
    )
    assert "Left out 1 unlabelled" in run.err
    ((_, lessons),) = taught
    assert len(lessons.inputs) > 480 and lessons.targets.sum(1) == pytest.approx(1, abs=0.02)
    teacher, student = package.load(trained), package.load(tmp_path / "student")
    assert student.manifest.training.teacher == teacher.manifest.model_id
    photos = sorted(leaves.glob("test/*/*.jpg"))
    assert np.mean([student.grade(path).label == teacher.grade(path).label for path in photos]) >= 0.6


def test_each_fold_trains_the_teacher_again_on_its_own_training_split(few, tmp_path, monkeypatch):
    edgepest("train", few, *QUICK, "--classes", "--out", tmp_path / "teacher")
    fitted, fit = [], Lab.fit
    monkeypatch.setattr(
        Lab, "fit", lambda lab, trial, *rest, **named: fitted.append(trial) or fit(lab, trial, *rest, **named)
    )
    edgepest("distill", tmp_path / "teacher", few, *QUICK, "--folds", 2, "--out", tmp_path / "student")
    assert [bool(trial.teacher) for trial in fitted] == [True, False, True, False, True]
    for student, teacher in (fitted[:2], fitted[2:4]):
        assert teacher.sides == student.sides and {TEST, TRAIN} <= set(student.sides)
    assert json.loads((tmp_path / "student/report.json").read_text())["images"] == 40
    assert ModelFolder.open(tmp_path / "student").manifest.task == "classes"
    assert "--folds" in refusal(
        "distill", tmp_path / "student", few, *QUICK, "--folds", 2, "--out", tmp_path / "b"
    )


def test_what_cannot_be_taught_is_refused(trained, leaves, few, tmp_path):
    options = (*QUICK, "--out", tmp_path / "student")
    assert "no trained weights" in refusal("distill", "demo", few, *options)
    assert "own folder" in refusal("distill", trained, few, "--out", trained, "--overwrite")
    (tmp_path / "empty").mkdir()
    assert "holds no photos" in refusal("distill", trained, few, "--unlabelled", tmp_path / "empty", *options)
    shutil.copytree(few, tmp_path / "leaky/train")
    shutil.copytree(leaves / "train/mild", tmp_path / "leaky/test/mild")
    assert "teacher learned from" in refusal("distill", trained, tmp_path / "leaky", *options)
    write_leaf(few / "dead/a.jpg")
    assert "teacher's labels are healthy, mild" in refusal("distill", trained, few, *options)


def test_a_group_links_a_test_photo_to_the_teachers_and_to_unlabelled_ones(tmp_path):
    for number in range(24):
        grade = ("healthy", "severe")[number % 2]
        write_leaf(tmp_path / f"taught/{grade}/p{number}.jpg", grade, number)
        write_leaf(tmp_path / f"data/train/{grade}/q{number}_1.jpg", grade, 100 + number)
    test = write_leaf(tmp_path / "data/test/severe/p3_1.jpg", "severe", 200)
    edgepest("train", tmp_path / "taught", *QUICK, "--out", tmp_path / "teacher")
    command = (
        "distill",
        tmp_path / "teacher",
        tmp_path / "data",
        "--group-by",
        "^[^_]+",
        *QUICK,
        "--out",
        tmp_path / "s",
    )
    assert "or a relative" in refusal(*command)
    test.rename(test.with_name("r_1.jpg"))
    for number, name in enumerate(("r.jpg", "severe/later.jpg")):
        write_leaf(tmp_path / "site" / name, "severe", 300 + number)
    assert "Left out 1 unlabelled" in edgepest(*command, "--unlabelled", tmp_path / "site").err
    (tmp_path / "site/r.jpg").unlink()
    for photos, seen in (("site", 1), ("taught", 24)):
        (scores,) = edgepest("eval", tmp_path / "s", tmp_path / photos, "--any-picture", "--json").rows
        assert scores["seen_in_training"] == seen
