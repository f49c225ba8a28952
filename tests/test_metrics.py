import numpy as np
import pytest
from scipy import stats

from edgepest.evaluation import metrics
from edgepest.evaluation.intervals import mean_interval, stratified_draws
from edgepest.evaluation.predictions import Predictions
from edgepest.evaluation.summary import summarise


def test_scores_of_a_case_worked_on_paper():
    matrix = metrics.confusion([0, 0, 1, 1, 2, 2], [0, 1, 1, 1, 2, 0], 3)
    assert metrics.overall(matrix)["accuracy"] == pytest.approx(4 / 6)
    assert metrics.overall(matrix)["macro_f1"] == pytest.approx((1 / 2 + 4 / 5 + 2 / 3) / 3)
    assert metrics.quadratic_kappa(matrix) == pytest.approx(1 - 5 / 7)


def test_no_answer_is_wrong_and_stays_in_the_denominator():
    matrix = metrics.confusion([0, 2, 2], [0, 2, 3], 3)
    assert metrics.overall(matrix)["accuracy"] == pytest.approx(2 / 3)
    assert metrics.quadratic_kappa(matrix) == metrics.quadratic_kappa(
        metrics.confusion([0, 2, 2], [0, 2, 0], 3)
    )


def test_kappa_is_undefined_for_one_grade():
    assert metrics.quadratic_kappa(metrics.confusion([1, 1], [1, 1], 3)) is None


def test_copies_of_a_photo_do_not_narrow_an_interval():
    right = np.arange(100) < 70
    low, high = mean_interval(right, np.arange(100))
    assert (low, high) == pytest.approx((0.61, 0.79), abs=0.015)
    assert mean_interval(right.repeat(8), np.arange(100).repeat(8)) == (low, high)


def test_a_summary_worked_on_paper():
    truth, answers = np.array([0, 0, 1, 1, 2, 2]), [0, 1, 1, 1, 2, 0]
    labels = ["healthy", "mild", "severe"]
    figures = summarise(Predictions("grades", labels, [], truth, np.eye(3)[answers], np.arange(6))).to_dict()
    assert figures["infested_read_as_healthy"] == 1 / 4
    mild = {
        name: figures["by_label"]["mild"][name]
        for name in ("precision", "recall", "specificity", "f1", "auc")
    }
    assert mild == pytest.approx(
        {"precision": 2 / 3, "recall": 1, "specificity": 3 / 4, "f1": 0.8, "auc": 7 / 8}
    )
    assert figures["accuracy_interval"][0] < figures["accuracy"] < figures["accuracy_interval"][1]
    classes = summarise(Predictions("classes", [*labels, "x"], [], truth, np.eye(4)[answers], np.arange(6)))
    assert classes.overall["quadratic_kappa"] is classes.by_label["x"]["recall"] is None


def test_auc_is_the_mann_whitney_share():
    rng = np.random.default_rng(0)
    positive = rng.random(200) < 0.3
    scores = (rng.random(200) + 0.3 * positive).round(1)
    expected = (
        stats.mannwhitneyu(scores[positive], scores[~positive]).statistic / positive.sum() / (~positive).sum()
    )
    ranking = metrics.Ranking(scores, positive)
    false, true = ranking.curve()
    assert ranking.area() == pytest.approx(expected) == pytest.approx(np.trapezoid(true, false))


def test_draws_keep_each_labels_count_and_each_group_whole():
    truth, group = np.repeat([0] * 30 + [1] * 5, 2), np.arange(35).repeat(2)
    draws = np.array(list(stratified_draws(truth, group)))
    assert len(draws) == 2000 and (draws[:, truth == 1].sum(1) == 10).all() and draws.std(0).all()
    assert (draws[:, ::2] == draws[:, 1::2]).all()


def test_a_perfect_score_on_few_photos_is_not_called_certain():
    truth = np.array([0] * 8 + [1] * 20)
    found = summarise(Predictions("grades", ["healthy", "mild"], [], truth, np.eye(2)[truth], np.arange(28)))
    assert found.by_label["healthy"]["recall"].interval == pytest.approx((0.6306, 1), abs=1e-4)
    assert found.overall["infested_read_as_healthy"].interval == pytest.approx((0, 0.1684), abs=1e-4)


def test_a_set_of_one_label_has_no_specificity_for_it():
    right = np.array([[0.1, 0.9]] * 3)
    summary = summarise(Predictions("classes", ["a", "b"], [], np.ones(3, int), right, np.arange(3)))
    assert (summary.by_label["b"]["specificity"], summary.by_label["a"]["specificity"].value) == (None, 1)


def test_no_interval_has_no_width():
    truth = np.array([0, 0, 1, 1])
    for answers, family in (([0, 0, 1, 1], [0, 1, 2, 3]), ([0, 1, 1, 1], [0, 0, 0, 0])):
        summary = summarise(
            Predictions("grades", ["healthy", "mild"], [], truth, np.eye(2)[answers], np.array(family))
        )
        figures = [*summary.overall.values(), *summary.by_label["healthy"].values()]
        assert all(one.interval[1] - one.interval[0] > 0.3 for one in figures if one)
