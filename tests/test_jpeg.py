import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import leaf

from edgepest.core import images, jpeg
from edgepest.core.errors import Unreadable


def encode_image(**options):
    Image.fromarray(leaf()[:48, :48]).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


PLAIN = encode_image()
WITH_THUMBNAIL = PLAIN[:2] + b"\xff\xe1" + (len(PLAIN) + 2).to_bytes(2, "big") + PLAIN + PLAIN[2:]
SAMPLES = [PLAIN, WITH_THUMBNAIL, encode_image(progressive=True), encode_image(restart_marker_blocks=1)]
SEPARATORS = st.binary(max_size=20).filter(lambda data: b"\xff\xd8" not in data)


@given(st.lists(st.tuples(SEPARATORS, st.sampled_from(SAMPLES)), max_size=4), st.integers(1, 900))
def test_stream_splits_into_its_images_at_any_chunk_size(parts, chunk_size):
    stream = b"".join(separator + image for separator, image in parts)
    chunks = (stream[offset : offset + chunk_size] for offset in range(0, len(stream), chunk_size))
    assert list(jpeg.split_jpeg_stream(chunks, 10**6)) == [image for _, image in parts]


def test_interrupted_image_does_not_take_the_next_one_with_it():
    assert list(jpeg.split_jpeg_stream([PLAIN[:-20], PLAIN], 10**6)) == [PLAIN[:-20], PLAIN]


def test_endless_image_is_refused():
    with pytest.raises(Unreadable, match="over the limit of 1 MB"):
        list(jpeg.split_jpeg_stream([PLAIN[:-2], *[bytes(400_000)] * 3], 10**6))


@pytest.mark.parametrize("data", SAMPLES)
def test_trailer_that_ends_in_zeros_is_accepted_only_after_a_whole_image(data):
    motion_photo = data + b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(500) + bytes(200)
    assert (images.decode(motion_photo) == images.decode(data)).all()
    with pytest.raises(Unreadable, match="cut off"):
        images.decode(data[:-20] + bytes(2000))
