import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import leaf

from edgepest.core import images
from edgepest.core.errors import Unreadable
from edgepest.core.framing import Framing, photo_sizes
from edgepest.core.images import Size

AREA = Framing(view="area", input_size=(224, 224), photo_size=(320, 320), large_photo_size=(320, 320))


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("target", [(224, 224), (320, 180), (2000, 100)])
def test_shrinking_keeps_every_dot(target):
    frame = np.zeros((1080, 1920, 3), np.uint8)
    spots = [(y, x) for y in range(23, 1050, 101) for x in range(17, 1900, 93)]
    for y, x in spots:
        frame[y : y + 3, x : x + 3] = 255
    small = images.resize(frame, Size(*target))
    for y, x in spots:
        row, column = y * target[1] // 1080, x * target[0] // 1920
        assert small[max(0, row - 1) : row + 3, max(0, column - 1) : column + 4].any()


def test_decode_is_bgr_and_inputs_are_rgb():
    picture = images.decode(saved(Image.new("RGB", (8, 8), (200, 100, 10)), "PNG"))
    assert picture[0, 0].tolist() == [10, 100, 200]
    assert AREA.fit(picture)[0, 0].tolist() == [200, 100, 10]


def test_a_turned_photo_comes_out_upright():
    upright = Image.fromarray(leaf()[:100])
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(upright.rotate(90, expand=True), "PNG", exif=exif)
    assert images.upright_size(data) == (224, 100)
    assert (images.decode(data)[..., ::-1] == np.asarray(upright)).all()


def test_sixteen_bit_grey_keeps_its_shades():
    shades = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert (images.decode(saved(Image.fromarray(shades * 257), "PNG"))[..., 0] == shades).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP"])
@given(share=st.floats(0, 0.97))
def test_a_cut_off_photo_is_refused(kind, share):
    data = saved(Image.fromarray(leaf()), kind)
    with pytest.raises(Unreadable):
        images.decode(data[: int(len(data) * share)])


def test_a_jpeg_finished_with_zeros_is_refused_but_one_padded_with_them_is_not():
    data = images.encode_jpeg(leaf())
    with pytest.raises(Unreadable, match="cut off"):
        images.decode(data[: len(data) // 2] + bytes(10 * len(data)))
    assert (images.decode(data + bytes(500)) == images.decode(data)).all()


def test_too_many_pixels_are_refused_from_the_header():
    data = bytearray(images.encode_jpeg(leaf()))
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = (30_000).to_bytes(2, "big") * 2
    with pytest.raises(Unreadable, match="250 megapixels"):
        images.decode(bytes(data))


def test_every_real_format_decodes(real_data):
    paths = [p for p in (real_data / "formats").rglob("*") if p.suffix in images.PHOTO_SUFFIXES]
    assert len(paths) > 40
    for path in paths:
        data = path.read_bytes()
        assert images.size_of(images.decode(data)) == images.upright_size(data), path


@given(width=st.integers(1, 2600), height=st.integers(1, 1500))
def test_tiles_cover_the_frame_at_the_training_scale(width, height):
    frame = np.zeros((height, width, 3), np.uint8)
    for tile in AREA.tiles(frame):
        tile[:] = 1
        assert all(
            min(full, 320) <= side <= 400 for side, full in zip(tile.shape, (height, width), strict=False)
        )
        assert AREA.fit(tile).shape == (224, 224, 3)
    assert frame.all()


def test_a_whole_subject_is_never_tiled():
    assert len(AREA.model_copy(update={"view": "whole"}).tiles(np.zeros((1080, 1920, 3), np.uint8))) == 1


def test_portrait_photos_of_the_training_size_are_not_tiled():
    usual, large = photo_sizes([Size(800, 400)] * 3 + [Size(400, 800)] * 2)
    framing = Framing(view="area", input_size=(64, 32), photo_size=usual, large_photo_size=large)
    assert usual == (800, 400) and not framing.is_tiled(Size(400, 800))
    assert framing.fit(np.zeros((800, 400, 3), np.uint8)).shape == (32, 64, 3)
