"""`tune`, `ablate`, `explain` and `eval`'s report."""

import csv
import random

import numpy as np
import pytest
import torch
from support import QUICK, TINY, edgepest, leaf, mosaic, refusal, write_leaf

import edgepest as package
from edgepest.core import images
from edgepest.core.folder import ModelFolder
from edgepest.core.progress import silent
from edgepest.data import drawn
from edgepest.data.photos import DataSpec
from edgepest.models.catalogue import Architecture, load_network
from edgepest.models.grad_cam import grad_cam
from edgepest.training.recipe import Recipe, find_recipe
from edgepest.workflows import tune
from edgepest.workflows.ablate import STUDIES
from edgepest.workflows.explain import explain
from edgepest.workflows.plan import Plan
from edgepest.workflows.training_set import TrainingSet, rows_of
from edgepest.workflows.trials import Lab


def test_three_draws_give_a_recipe_that_train_reads(few, tmp_path, monkeypatch):
    arguments = ("tune", few, *QUICK, "--draws", 3, "--out", tmp_path / "t", "--json")
    draws = edgepest(*arguments).rows
    best = find_recipe(str(tmp_path / "t/best.toml"), TINY, False)
    assert len({draw["log_loss"] for draw in draws}) == 3
    assert best.rate == min(draws, key=lambda draw: draw["log_loss"])["rate"]
    monkeypatch.setattr(Lab, "fit", None)  # finished draws are not trained again
    assert edgepest(*arguments).rows == draws


def test_draws_fill_the_papers_ranges():
    rng = random.Random(0)
    draws = [tune.drawn(Recipe(), rng) for _ in range(500)]
    ranges = {"rate": (1e-5, 1e-2), "batch": (8, 32), "dropout": (0.2, 0.6), "weight_decay": (1e-6, 1e-3)}
    for name, ends in ranges.items():
        values = [getattr(draw, name) for draw in draws]
        assert (min(values), max(values)) == pytest.approx(ends, rel=0.1)


def test_ablate_gives_one_table_and_a_bad_row_spoils_no_other(few, tmp_path):
    arguments = ("ablate", few, "--model", "hypest-net", "--epochs", 1, "--out", tmp_path / "a")
    run = edgepest(
        *arguments, "--rows", f"cnn,{TINY},cnn+attention", "--weights", tmp_path, "--json", status=1
    )
    cnn, missing, attention = run.rows
    assert "has no weights" in missing["error"] and cnn["images"] == attention["images"] == 4
    assert (cnn["parameters"], cnn["macs"]) == (110_500, pytest.approx(0.506e9, rel=0.01))
    assert attention["parameters"] > cnn["parameters"] and cnn["gain"] == 0 and cnn["latency_ms"] > 0
    with (tmp_path / "a/ablation.csv").open(encoding="utf-8-sig") as file:
        assert [row["row"] for row in csv.DictReader(file)] == ["cnn", TINY, "cnn+attention"]
    assert "91.0%" in edgepest(*arguments, "--rows", "cnn").out
    assert "There is no row" in refusal(*arguments, "--rows", "cnn+magic")


@pytest.mark.parametrize("model", sorted({row.model for rows in STUDIES.values() for row in rows.values()}))
def test_every_row_builds_and_has_branches(model):
    with torch.device("meta"):
        network = Architecture.named(model).build(4).eval()
        assert network(torch.zeros(2, 224, 224, 3, dtype=torch.uint8))[0].shape == (2, 4)
    assert network.branches()


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        ("aphid-resnetswin", {"Inception-ResNet-v2": (5, 5), "Swin": (7, 7)}),
        ("hypest-net", {"CNN": (28, 28), "transformer": (14, 14)}),
        ("vit_tiny_patch16_224", {"backbone": (14, 14)}),
    ],
)
def test_each_branch_has_a_map(model, shapes):
    torch.manual_seed(0)
    network = Architecture.named(model).build(2).eval()
    maps = [grad_cam(network, leaf(), label) for label in (0, 1)]
    assert {name: heat.shape for name, heat in maps[0].items()} == shapes
    assert all((maps[0][name] + maps[1][name]).any() for name in shapes)


def test_the_heat_lies_on_the_colony(trained):
    frame = mosaic([leaf("healthy", seed) for seed in range(6)], (672, 448)).copy()
    drawn.draw_colony(frame[224:, 448:], np.random.default_rng(0), 50)
    folder, reading = ModelFolder.open(trained), package.load(trained).grade(frame)
    heat = explain(load_network(folder), folder.manifest.framing, frame, reading, 3).heat["backbone"]
    assert heat[224:, 448:].max() == 1 and heat[224:, 448:].mean() > 3 * heat[:224].mean()


def test_explain_draws_and_never_overwrites_a_photo(trained, tmp_path):
    photo = write_leaf(tmp_path / "$a$.jpg", "severe")
    (tmp_path / "empty.jpg").touch()
    edgepest("explain", trained, photo, tmp_path / "empty.jpg", "--out", tmp_path / "why.png", status=1)
    assert images.decode((tmp_path / "why.png").read_bytes()).std() > 20
    assert "one of the photos" in refusal("explain", trained, photo, "--out", photo)
    assert "no trained weights" in refusal("explain", "demo", photo)


def test_eval_maps_labels_by_name_and_reports(trained, few, tmp_path):
    (before,) = edgepest("eval", trained, few, "--json").rows
    (few / "severe").rename(few / "Awful")
    (few / "mild").rename(few / "MILD")
    assert "--map" in refusal("eval", trained, few)
    (after,) = edgepest("eval", trained, few, "--map", "awful=severe", "--out", tmp_path / "e", "--json").rows
    assert after["confusion"] == before["confusion"]
    page = (tmp_path / "e/eval-report.html").read_text()
    assert all(
        words in page for words in ("specificity", "AUC", "quadratic kappa", "infested read as healthy")
    )


def test_tuning_folds_leave_out_the_test_split_that_the_recipe_draws(few):
    plan = Plan(data=DataSpec(few), model="hypest-net", recipe_name="paper", folds=3)
    photos, recipe = TrainingSet.gather(plan.data, silent), plan.recipe()
    drawn = rows_of(plan.trial(photos, recipe).sides, "test")
    assert drawn and all(
        rows_of(fold.sides, "unused") == drawn for fold in plan.fold_trials(photos, recipe, True)
    )
