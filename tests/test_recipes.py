"""Presets, augmentation, the probe and the GAN."""

from typing import get_args

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from support import QUICK, ROOT, TINY, edgepest, refusal

from edgepest.core import images
from edgepest.core.folder import ModelFolder
from edgepest.core.progress import silent
from edgepest.models.catalogue import load_network
from edgepest.training import augment, gan
from edgepest.training.examples import Examples
from edgepest.training.recipe import Change, Recipe, find_recipe
from edgepest.training.team import Team


def test_the_presets_hold_the_papers_numbers():
    aphid, hypest = (find_recipe("paper", model, True) for model in ("aphid-cnn", "hypest-net"))
    assert (aphid.rate, aphid.final_rate, aphid.weight_decay, aphid.batch) == (1e-3, 1e-6, 5e-4, 16)
    assert (aphid.epochs, aphid.patience, aphid.label_smoothing, aphid.gan_share) == (100, 10, 0.1, 0.14)
    assert (hypest.rate, hypest.weight_decay, hypest.batch, hypest.epochs) == (1e-4, 1e-5, 32, 30)
    assert (hypest.schedule, hypest.mixup, hypest.val_share, hypest.test_share) == ("plateau", 0.2, 0.2, 0.1)


def test_a_recipe_file_changes_its_base(tmp_path, few):
    path, base = tmp_path / "r.toml", find_recipe("hypest-net", TINY, True)
    path.write_text('base = "hypest-net"\nepochs = 3\n')
    assert find_recipe(str(path), TINY, True) == base.changed(epochs=3)
    path.write_text(base.to_toml())
    assert find_recipe(str(path), TINY, True) == base
    assert find_recipe(str(ROOT / "benchmarks/short.toml"), "aphid-resnetswin", True).epochs == 4
    path.write_text("epochs = 3\nlr = 0.1\n")
    train = ("train", few, "--out", tmp_path / "m", "--recipe")
    assert "lr: unknown key" in refusal(*train, path)
    assert "neither paper" in refusal(*train, "paper")
    assert "There is no recipe" in refusal(*train, "quick")
    assert "needs pretrained weights" in refusal(*train, "probe", "--no-pretrained")


@pytest.mark.parametrize("change", get_args(Change))
def test_each_change_alters_pictures_within_range(change):
    torch.manual_seed(0)
    pixels = 255 * torch.rand(32, 3, 8, 12)
    changed = augment.augment(pixels.clone(), [change])
    assert changed.shape == pixels.shape and not torch.allclose(changed, pixels)
    assert 0 <= changed.min() <= changed.max() <= 255


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.2, 0), (0, 1), (0.2, 1)])
def test_a_mixtures_label_is_its_share_of_the_pixels(mixup, cutmix):
    torch.manual_seed(0)
    pixels, targets = torch.arange(2.0).view(2, 1, 1, 1).expand(2, 3, 20, 30), torch.eye(2)
    mixed = [augment.mix(pixels, targets, mixup, cutmix) for _ in range(20)]
    for picture, target in mixed:
        torch.testing.assert_close(picture.mean((1, 2, 3)), target[:, 1])
    assert any(0.1 < target[0, 0] < 0.9 for _, target in mixed)


def test_a_probe_learns_and_leaves_the_backbone_alone(leaves, tmp_path):
    torch.manual_seed(0)
    published = timm.create_model(TINY)
    save_file(published.state_dict(), tmp_path / f"{TINY}.safetensors")
    edgepest(
        "train", leaves, "--model", TINY, "--weights", tmp_path, "--recipe", "probe", "--out", tmp_path / "m"
    )
    folder = ModelFolder.open(tmp_path / "m")
    assert torch.equal(load_network(folder).backbone.conv1[0].weight, published.conv1[0].weight)
    assert folder.manifest.training.validation_accuracy > 0.4


def test_the_gan_draws_the_label_that_it_is_asked_for():
    colours = np.array([[200, 40, 40]] * 12 + [[40, 40, 200]] * 4, np.uint8)
    train = Examples([np.tile(colour, (32, 32, 1)) for colour in colours], np.array([0] * 12 + [1] * 4))
    made, _ = gan.invent(train, 2, Recipe(gan_share=0.5, gan_steps=60), Team.alone(), silent)
    assert made.labels.tolist() == [0] * 6 + [1] * 2 and made.inputs[0].shape == (32, 32, 3)
    assert [int(one[..., 2].mean() > one[..., 0].mean()) for one in made.inputs] == made.labels.tolist()


def test_the_gan_sees_only_training_photos_and_leaves_a_sheet(few, tmp_path, monkeypatch):
    shown, invent = [], gan.invent
    monkeypatch.setattr(gan, "invent", lambda train, *rest: shown.append(len(train)) or invent(train, *rest))
    (tmp_path / "r.toml").write_text('base = "aphid-resnetswin"\ngan_steps = 2\n')
    edgepest("train", few, *QUICK, "--recipe", tmp_path / "r.toml", "--out", tmp_path / "m")
    assert shown == [len(ModelFolder.open(tmp_path / "m").manifest.split["train"])] == [32]
    assert images.decode((tmp_path / "m/gan-samples.jpg").read_bytes()).shape[0] == 4 * 132
