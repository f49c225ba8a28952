import numpy as np
import pytest
from support import edgepest, refusal, write_leaf

from edgepest.data.ratings import read_ratings
from edgepest.evaluation import agreement

GRADES = ["healthy", "mild", "moderate", "severe"]


def test_icc_gives_shrout_and_fleisss_example():
    table = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])
    icc = agreement.icc_3k(np.vstack([table, [3, agreement.MISSING, 9, 1]]))
    assert (icc.value, *icc.interval) == pytest.approx((0.909, 0.676, 0.986), abs=5e-4)
    assert (icc.images, icc.raters, icc.p) == (6, 4, pytest.approx(0.000135, abs=1e-6))
    assert agreement.icc_3k(np.ones((5, 3), int)) is None


def test_holm():
    assert agreement.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize("has_truth", [True, False])
def test_a_model_as_good_as_the_raters_is_not_called_different(has_truth):
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=600)
    model, *people = np.where(rng.random((6, 600)) < 0.7, truth, rng.integers(4, size=(6, 600)))
    ratings, reference = dict(zip("abcde", people, strict=True)), truth if has_truth else None
    assert agreement.compare(model, ratings, reference, GRADES, True, np.arange(600)).overall.p > 0.05
    assert agreement.compare(truth, ratings, reference, GRADES, True, np.arange(600)).overall.p < 0.001


def test_a_column_for_each_rater_or_a_row_for_each_grading(tmp_path):
    wide, long = ["photo;Truth;Li;王;notes"], ["file,rater,grade,truth"]
    for n in range(12):
        truth, li = ("healthy", "Healthy") if n % 2 else ("severe", "moderate")
        write_leaf(tmp_path / f"photos/{n}.jpg", truth, n)
        wide.append(f"{n}.jpg;{truth};{li};{truth if n else ''};fine")
        long += [f"{n}.jpg,Li,{li},{truth}", f"{n}.jpg,王,{truth if n else 'NA'},{truth}"]
    results = []
    for lines in (wide, long):
        (tmp_path / "r.csv").write_text("\n".join(lines))
        results += edgepest("raters", "demo", tmp_path / "r.csv", "--json").rows
    assert results[0] == results[1] and results[0]["by_rater"] == {"Li": 0.5, "王": 1.0}
    severe = results[0]["by_grade"]["severe"]
    assert (severe["model_accuracy"], severe["rater_accuracy"]) == (1, pytest.approx(2.5 / 6))
    assert "ICC(3,k) of 2 raters on the 11 images" in edgepest("raters", "demo", tmp_path / "r.csv").out
    (tmp_path / "r.csv").write_text("path,Li,Wu\n1.jpg,mild,bad\n")
    assert "line 2: 'bad' from Wu" in refusal("raters", "demo", tmp_path / "r.csv")
    (tmp_path / "r.csv").write_text("path,Li\n1.jpg,mild\n")
    assert "nothing to compare" in refusal("raters", "demo", tmp_path / "r.csv")


@pytest.mark.parametrize("raters", [2, 3])
def test_no_grade_favours_the_raters_who_define_it(raters):
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=4000)
    model, *people = np.clip(truth + rng.choice([-1, 0, 0, 0, 1], (raters + 1, 4000)), 0, 3)
    found = agreement.compare(model, dict(enumerate(people)), None, GRADES, True, np.arange(4000) // 40)
    assert all(abs(one.difference) < 0.04 for one in found.by_grade.values())


@pytest.mark.parametrize(
    "text",
    ["path,label,rater,grade\na.jpg,healthy,Li,mild", "path,plant,rep,true_class,Li\na.jpg,1,2,healthy,mild"],
)
def test_other_columns_are_not_raters(tmp_path, text):
    photo = write_leaf(tmp_path / "a.jpg")
    (tmp_path / "r.csv").write_text(text)
    ratings = read_ratings(tmp_path / "r.csv", GRADES)
    assert (ratings.truth, ratings.by_rater) == ({photo: 0}, {"Li": {photo: 1}})


def test_photos_that_were_trained_on_are_counted(trained, leaves, tmp_path):
    rows = (f"{next(leaves.glob(f'{split}/mild/*'))},mild,mild" for split in ("train", "test"))
    (tmp_path / "r.csv").write_text("\n".join(["path,truth,Li", *rows]))
    assert "Training used 1 of these" in edgepest("raters", trained, tmp_path / "r.csv").err
