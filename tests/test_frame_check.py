import cv2
import numpy as np
import pytest
from support import edgepest, leaf, mosaic

from edgepest.core import images
from edgepest.core.listing import files_under
from edgepest.runtime.frame_check import frame_fault, limits_for

REAL_SETS = ["aphid-grades", "aphid-photos", "aphid-unlabelled", "rice-pests", "coffee-severity"]
APHID_WIDTH_PX = 7.4  # the median box in aphid-photos


def blurred(picture, noise=1):
    soft = cv2.GaussianBlur(picture, (0, 0), APHID_WIDTH_PX / 2)
    return (
        np.clip(soft + np.random.default_rng(0).normal(0, noise, (*soft.shape[:2], 1)), 0, 255)
        .round()
        .astype(np.uint8)
    )


SPOILT = {
    "dark": lambda picture: cv2.convertScaleAbs(picture, alpha=0.15),
    "glare": lambda picture: cv2.convertScaleAbs(picture, alpha=3, beta=60),
    "blurred": lambda picture: blurred(picture, noise=4),
}


@pytest.mark.parametrize("name", REAL_SETS)
def test_real_photos_pass_and_spoilt_ones_do_not(real_data, name, record_property):
    paths = files_under(real_data / name, images.PHOTO_SUFFIXES)
    photos = [images.decode(path.read_bytes()) for path in paths]
    passed = np.mean([not frame_fault(photo) for photo in photos])
    sample = photos[:: len(photos) // 100]
    refused = {kind: np.mean([bool(frame_fault(spoil(p))) for p in sample]) for kind, spoil in SPOILT.items()}
    record_property(name, str((len(photos), passed, refused)))
    assert passed >= 0.99 and min(refused.values()) >= 0.95, refused


@pytest.mark.parametrize("status", SPOILT)
def test_grade_gives_the_reason_for_a_photo_and_a_wide_frame(tmp_path, status):
    for name, picture in (("close", leaf()), ("wide", mosaic([leaf()]))):
        (tmp_path / f"{name}.jpg").write_bytes(images.encode_jpeg(SPOILT[status](picture)))
    rows = edgepest("grade", "demo", tmp_path, "--json", status=1).rows
    assert [(row["status"], row["label"]) for row in rows] == [(status, None)] * 2


def test_a_printed_time_does_not_make_a_dark_or_blurred_frame_sound():
    for status in ("dark", "blurred"):
        frame = SPOILT[status](mosaic([leaf()], (1280, 720)))
        cv2.putText(frame, "2027-06-01 22:00:00", (20, 50), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (255,) * 3, 3)
        assert frame_fault(frame)[0] == status


def test_a_frame_that_a_decoder_filled_in_is_corrupt():
    frame = leaf()
    frame[150:] = 128
    assert frame_fault(frame)[0] == "corrupt"


def test_a_jpeg_damaged_inside_gets_no_label(tmp_path):
    data = images.encode_jpeg(leaf(), 95)
    (tmp_path / "a.jpg").write_bytes(data[: len(data) // 2] + data[len(data) // 2 + 2000 :])
    assert edgepest("grade", "demo", tmp_path, "--json", status=1).rows[0]["status"] == "corrupt"


def test_limits_loosen_only_for_a_set_that_needs_it():
    dim = [leaf(seed=seed) // 4 for seed in range(20)]
    assert frame_fault(dim[0]) and not any(frame_fault(photo, limits_for(dim)) for photo in dim)
    assert frame_fault(dim[0], limits_for([leaf(seed=seed) for seed in range(20)] + dim[:1]))


def test_a_leaf_on_a_white_backdrop_is_no_glare():
    picture = np.full((448, 448, 3), 255, np.uint8)
    picture[100:324, 100:324] = leaf()
    assert frame_fault(images.decode(images.encode_jpeg(picture))) is None


@pytest.mark.parametrize("noise", [0, 1, 3, 5, 8])
@pytest.mark.parametrize("picture", [leaf("severe"), np.full((720, 1280, 3), (60, 140, 70), np.uint8)])
def test_sensor_noise_is_not_detail(picture, noise):
    assert frame_fault(blurred(picture, noise))[0] in ("blurred", "blank")
