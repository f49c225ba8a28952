import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import edgepest, leaf, mosaic

from edgepest.core import images
from edgepest.core.folder import ModelFolder
from edgepest.data.photos import Photo
from edgepest.data.survey import Surveyed
from edgepest.export.pools import balanced_sample
from edgepest.export.ranges import Ranges


@given(seed=st.integers(0, 1000))
def test_a_sample_is_seeded_balanced_and_spread_over_lighting(seed):
    photos = [
        Surveyed(Photo(Path(), "", label), f"{label}{n}", (1, 1), n / count, None)
        for label, count in [("common", 400), ("rare", 40)]
        for n in range(count)
    ]
    sample = balanced_sample(photos, 16, seed)
    assert sample == balanced_sample(photos[::-1], 16, seed) != balanced_sample(photos, 16, seed + 1)
    for label in ("common", "rare"):
        assert sorted(int(8 * item.brightness) for item in sample if item.photo.label == label) == list(
            range(8)
        )


@pytest.mark.parametrize("place", ["", "monday/"])
def test_site_frames_calibrate_at_the_training_scale_and_test_photos_never_do(model, leaves, tmp_path, place):
    site = tmp_path / "site" / place
    site.mkdir(parents=True)
    frames = [images.encode_jpeg(mosaic([leaf("severe", seed)], (896, 448))) for seed in range(9)]
    for number, frame in enumerate(frames):
        (site / f"{number}.jpg").write_bytes(frame)
    shutil.copy(leaves / "test/mild/0.jpg", site / "copy.jpg")
    shutil.copy(leaves / "train/mild/0.jpg", site / "learned.jpg")
    if not place:
        (site / "night.jpg").write_bytes(images.encode_jpeg(leaf() // 30))
        (site / "log.csv").write_text("time,volts")
    edgepest("calibrate", model, tmp_path / "site")
    assert set(ModelFolder.open(model).manifest.calibration.photos) == set(map(images.photo_hash, frames))
    assert "Calibrated" not in edgepest("export", model, leaves, "--precision", "fp16").err


def test_each_method_stays_within_the_extremes(model, leaves, tmp_path):
    widths = {}
    for method in ("minmax", "percentile", "entropy"):
        (tmp_path / "r.toml").write_text(f'method = "{method}"\nimages = 32\npercentile = 80')
        edgepest("calibrate", model, leaves, "--recipe", tmp_path / "r.toml")
        folder = ModelFolder.open(model)
        assert folder.manifest.calibration.method == method
        widths[method] = np.ptp(list(Ranges.load(folder.file("calibration")).limits.values()), axis=1)
    for method in ("percentile", "entropy"):
        shares = widths[method] / widths["minmax"]
        assert 0.05 < shares.min() < 1 and shares.max() <= 1
