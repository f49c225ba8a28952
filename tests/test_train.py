import json
import shutil
import socket
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from support import QUICK, TINY, edgepest, refusal, run, write_leaf

from edgepest.core import images
from edgepest.core.errors import BadInput
from edgepest.core.folder import ModelFolder
from edgepest.core.framing import Framing
from edgepest.data.photos import DataSpec
from edgepest.models.catalogue import Architecture, load_network
from edgepest.training import loop
from edgepest.training.checkpoint import State
from edgepest.training.examples import Examples
from edgepest.training.recipe import Recipe
from edgepest.training.team import Team
from edgepest.workflows.plan import Plan
from edgepest.workflows.train import Destination, train


def test_train_leaves_a_folder_that_has_learned(trained, leaves):
    manifest = ModelFolder.open(trained).manifest
    assert (manifest.task, manifest.framing.view) == ("grades", "area")
    assert manifest.labels == ["healthy", "mild", "moderate", "severe"]
    assert {side: len(hashes) for side, hashes in manifest.split.items()} == {
        "train": 204,
        "val": 36,
        "test": 40,
    }
    (scores,) = edgepest("eval", trained, leaves, "--json").rows
    assert (scores["images"], scores["seen_in_training"], scores["precision"]) == (40, 0, "fp32")
    assert scores["accuracy"] > 0.6 and scores["quadratic_kappa"] > 0.8


class Killed(BaseException):
    pass


def test_a_killed_run_resumes_to_the_same_weights(few, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY_S", 0)
    plan, to = (
        Plan(data=DataSpec(few), model=TINY, pretrained=None, epochs=4),
        Destination(tmp_path / "broken"),
    )
    whole, shares = train(plan, Destination(tmp_path / "whole")), []

    def kill_half_way(task, share):
        if task == "Training" and share > 0.55:
            raise Killed

    with pytest.raises(Killed):
        train(plan, to, progress=kill_half_way)
    assert not to.out.exists()
    with pytest.raises(BadInput, match="--restart"):
        train(replace(plan, epochs=5), to)
    resumed = train(plan, to, progress=lambda task, share: task == "Training" and shares.append(share))
    assert shares[0] > 0.5
    assert resumed.manifest.model_id == whole.manifest.model_id
    assert not list(tmp_path.glob("*.partial"))


def fit(tmp_path, budget_s, progress=lambda task, share: None, pretrained=False, **settings):
    rng = np.random.default_rng(0)
    noise = Examples(rng.integers(256, size=(32, 32, 32, 3), dtype=np.uint8), rng.integers(2, size=32))
    recipe = Recipe(rate=1e-3, backbone_rate=1e-3, **settings)
    framing = Framing(view="whole", input_size=(32, 32), photo_size=(32, 32), large_photo_size=(32, 32))
    trainer = loop.Trainer(Architecture.named(TINY).build(2), noise, noise, framing, recipe, Team.alone())
    trainer.pretrained = pretrained
    return trainer, trainer.fit(State(run=""), tmp_path / "state", budget_s, progress)


def test_the_schedule_fits_the_time_budget(tmp_path, monkeypatch):
    clock = count()
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    trainer, state = fit(tmp_path, budget_s=100, epochs=10_000, patience=10_000)
    assert 100 <= state.spent_s < 105 and state.step < 100
    assert all(group["lr"] < 0.01 * group["peak"] for group in trainer.optimiser.param_groups)


def test_early_stopping_keeps_the_last_epoch_within_noise_of_the_best(tmp_path, monkeypatch):
    losses = iter([0.9, 0.49, 0.5] + [0.7] * 99)

    def validate(trainer):
        trainer.network.temperature.fill_(loss := next(losses))
        return loss + torch.tensor([-0.1, 0.1]), {"accuracy": 0.5}

    monkeypatch.setattr(loop.Trainer, "_validate", validate)
    trainer, state = fit(tmp_path, budget_s=1e9, epochs=10, patience=4)
    assert (state.step / trainer.steps_per_epoch, state.kept_epoch) == (7, 3)
    assert trainer.network.temperature == 0.5


def test_a_run_whose_features_all_die_goes_on_from_a_probe(tmp_path, monkeypatch):
    def deadly_step(trainer, learner, state):
        for norm in trainer.frozen if not state.step else ():
            norm.bias.data.fill_(-1e4)

    monkeypatch.setattr(loop.Trainer, "_step", deadly_step)
    trainer, _ = fit(tmp_path, budget_s=1e9, pretrained=True, epochs=1)
    assert all(norm.bias.min() > -100 for norm in trainer.frozen)


def test_a_csv_with_groups_a_bad_photo_and_species(tmp_path):
    rows = []
    for n in range(40):
        write_leaf(tmp_path / f"{n}.jpg", seed=n)
        rows.append(f"{n}.jpg,{'moth' if n % 2 else 'beetle'},plant{n // 4}")
    (tmp_path / "7.jpg").write_bytes((tmp_path / "7.jpg").read_bytes()[:2000])
    (tmp_path / "t.csv").write_text("\n".join(["path,label,group", *rows]))
    run = edgepest("train", tmp_path / "t.csv", *QUICK, "--out", tmp_path / "m")
    assert "7.jpg: the file is cut off" in run.err and "View: whole" in run.err
    manifest = ModelFolder.open(tmp_path / "m").manifest
    plant = {images.photo_hash((tmp_path / f"{n}.jpg").read_bytes()): n // 4 for n in range(40)}
    plants = {side: {plant[digest] for digest in hashes} for side, hashes in manifest.split.items()}
    assert manifest.task == "classes" and plants["val"] and not plants["val"] & plants["train"]
    run = edgepest("eval", tmp_path / "m", tmp_path / "t.csv", "--json", status=1)
    assert (run.rows[0]["images"], run.rows[0]["refused"], run.rows[0]["seen_in_training"]) == (40, 1, 39)
    assert run.rows[0]["quadratic_kappa"] is None and "flatters" in run.err


def test_bad_input_is_refused_before_anything_is_lost(few, trained, tmp_path):
    out = tmp_path / "out"
    (tmp_path / "empty").mkdir()
    assert "nothing at" in refusal("train", tmp_path / "gone", "--out", out)
    assert "holds no photos" in refusal("train", tmp_path / "empty", "--out", out)
    assert "There is no model" in refusal("train", few, "--model", "resnet19", "--out", out)
    assert "--grades must list" in refusal("train", few, "--grades", "healthy,severe", "--out", out)
    assert "--overwrite" in refusal("train", few, "--out", trained)
    assert "not a sound model" in refusal("train", few, "--out", few, "--overwrite")
    for grade in ("mild", "moderate", "severe"):
        shutil.rmtree(few / grade)
    assert "Every photo is labelled 'healthy'" in refusal("train", few, "--out", out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "few"]


def test_the_papers_stopping_keeps_the_lowest_and_a_plateau_halves_the_rate(tmp_path, monkeypatch):
    losses = iter([0.9, 0.49] + [0.5] * 99)
    monkeypatch.setattr(
        loop.Trainer, "_validate", lambda _: (next(losses) + torch.tensor([-0.1, 0.1]), {"accuracy": 0})
    )
    trainer, state = fit(tmp_path, 1e9, epochs=100, patience=4, keep="lowest", schedule="plateau", warm_up=0)
    assert (state.curve[-1].epoch, state.kept_epoch) == (6, 2)
    assert {group["lr"] for group in trainer.optimiser.param_groups} == {5e-4}


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_each_precision_learns_and_repeats(tmp_path, precision):
    curves = []
    for _ in range(2):
        torch.manual_seed(0)
        curves.append(fit(tmp_path, 1e9, epochs=8, precision=precision, augment=[])[1].curve)
    assert curves[0] == curves[1] and curves[0][-1].train["loss"] < curves[0][0].train["loss"]


def test_folds_score_every_photo_once_and_leave_a_model_with_a_report(few, tmp_path):
    (few / "severe").rename(few / "<b>severe")
    edgepest("train", few, *QUICK, "--folds", 3, "--classes", "--out", tmp_path / "m")
    figures, page = (
        json.loads((tmp_path / "m/report.json").read_text()),
        (tmp_path / "m/report.html").read_text(),
    )
    assert (figures["split"], figures["images"], len(figures["folds"])) == ("folds", 40, 3)
    assert [sum(row) for row in figures["confusion"]] == [10] * 4
    assert "&lt;b&gt;severe" in page and "<b>severe" not in page and "http" not in page
    assert page.count("data:image/svg+xml") == 2 and "data:image/jpeg" in page and "mean ± SD" in page
    assert not list(tmp_path.glob("*.partial"))


def test_a_drawn_test_split_is_the_one_that_eval_scores(few, tmp_path):
    edgepest("train", few, *QUICK, "--recipe", "hypest-net", "--out", tmp_path / "m")
    split = ModelFolder.open(tmp_path / "m").manifest.split
    assert {side: len(hashes) for side, hashes in split.items()} == {"train": 28, "val": 8, "test": 4}
    (scores,) = edgepest("eval", tmp_path / "m", few, "--json").rows
    assert (scores["split"], scores["images"], scores["seen_in_training"]) == ("test", 4, 0)


def test_two_processes_train_one_model_and_repeat(few, tmp_path):
    models = []
    for name in "ab":
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = ("--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1])
        launch = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, *address)
        done = run(
            *launch, "-m", "edgepest", "train", few, *QUICK, "--epochs", 3, "--out", name, cwd=tmp_path
        )
        assert done.stderr.count("Wrote") == 1
        models.append(ModelFolder.open(tmp_path / name))
    assert models[0].manifest.model_id == models[1].manifest.model_id
    assert load_network(models[0]).backbone.bn1.num_batches_tracked > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "few"]


def test_eval_groups_the_training_set_as_training_did(tmp_path):
    for number in range(48):
        grade = ("healthy", "severe")[number // 3 % 2]
        write_leaf(tmp_path / f"own/{grade}/p{number // 3}_{number}.jpg", grade, number)
        write_leaf(tmp_path / f"other/{grade}/IMG_{number}.jpg", grade, 100 + number)
    edgepest("train", tmp_path / "own", *QUICK, "--group-by", "^[^_]+", "--out", tmp_path / "m")
    groups = [
        edgepest("eval", tmp_path / "m", tmp_path / data, "--json").whole["groups"]
        for data in ("own", "other")
    ]
    assert groups == [16, 48]
