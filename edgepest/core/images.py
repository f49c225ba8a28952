"""Decoding and resizing, shared by training, calibration, files and cameras.

A picture is an OpenCV-style array: height × width × 3, uint8, BGR.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np
import pi_heif
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from edgepest.core import jpeg, memory
from edgepest.core.errors import Corrupt, ImageTooLargeError, Unreadable

Pixels = NDArray[np.uint8]

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif"}
)
MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 2_000_000_000
_MOST_PADDING = 8
_MAX_UNCHECKED_PIXELS = 25_000_000
_PEAK_BYTES_PER_PIXEL = 12
"""Pillow's image, its conversion to RGB and the array, all at once."""
_OUT_OF_MEMORY = "there is not enough memory to decode it; shrink or crop it"
_ORIENTATIONS = {  # by EXIF's number: whether to transpose, and then OpenCV's flip code
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}

pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit would refuse a 200 MP phone photo
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"


def size_of(picture: Pixels) -> Size:
    return Size(picture.shape[1], picture.shape[0])


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ImageTooLargeError(f"it is over the limit of {MAX_FILE_BYTES // 10**9} GB for a photo")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"it cannot be opened ({error.strerror})") from None
    except ValueError:
        raise Unreadable("that is not a file's name") from None
    except MemoryError:
        raise ImageTooLargeError(_OUT_OF_MEMORY) from None


def photo_hash(data: bytes) -> str:
    """What manifests know a photo by."""
    return hashlib.sha256(data).hexdigest()[:16]


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    too_large = ImageTooLargeError(
        f"it is over the limit of {MAX_PIXELS // 10**6} megapixels; shrink or crop it"
    )
    try:
        with Image.open(io.BytesIO(data)) as photo:
            if photo.width * photo.height > MAX_PIXELS:
                raise too_large
            yield photo
    except Image.DecompressionBombError:
        raise too_large from None
    except MemoryError:
        raise ImageTooLargeError(_OUT_OF_MEMORY) from None
    except UnidentifiedImageError:
        raise Unreadable("it is not a photo in a known format" if data else "the file is empty") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError):
        raise Unreadable("the file is cut off or corrupt; copy it again") from None


def _orientation(photo: Image.Image) -> int:
    tag = photo.getexif().get(ExifTags.Base.Orientation)
    return tag if isinstance(tag, int) else 1


def upright_size(data: bytes) -> Size:
    """The size that `decode` gives at full resolution."""
    with _opened(data) as photo:
        turned = photo.format != "TIFF" and _orientation(photo) in (5, 6, 7, 8)  # Pillow turns a TIFF itself
        return Size(photo.height, photo.width) if turned else Size(photo.width, photo.height)


def _is_damage(complaint: str, data: bytes) -> bool:
    """libjpeg also complains of habits that harm nothing, such as a webcam's padding before a marker."""
    if extra := re.search(r"(\d+) extraneous bytes before marker 0x(d[0-79])", complaint):
        end = data.rfind(b"\xff\xd9")
        padding = extra[2] == "d9" and len(set(data[end - int(extra[1]) : end])) <= 2
        return int(extra[1]) > _MOST_PADDING and not padding
    return bool(re.search(r"(?i)premature end|bad huffman|bad arithmetic|instead of RST", complaint))


def _decode_jpeg(data: bytes, size: Size) -> Pixels | None:
    """Pillow would not say that the data is damaged. None leaves an unusual JPEG to Pillow."""
    try:
        return cast(Pixels, simplejpeg.decode_jpeg(data, "BGR", min_width=size.width, min_height=size.height))
    except ValueError as error:
        if "Premature end of JPEG file" in str(error):
            raise EOFError from None
        if _is_damage(str(error), data):
            raise Corrupt("the picture is damaged inside; copy it again") from None
        return None


def _as_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.mode == "CMYK" and (profile := photo.info.get("icc_profile")):  # inks are far from ideal
        with suppress(ImageCms.PyCMSError):
            rgb = ImageCms.createProfile("sRGB")
            return cast(
                Image.Image, ImageCms.profileToProfile(photo, io.BytesIO(profile), rgb, outputMode="RGB")
            )
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def _require_memory(pixel_count: int) -> None:
    """Under a cgroup limit the kernel would kill the process, and again at each restart."""
    if (
        pixel_count > _MAX_UNCHECKED_PIXELS
        and pixel_count * _PEAK_BYTES_PER_PIXEL > memory.get_available_bytes()
    ):
        raise MemoryError


def decode(data: bytes, shortest_side: int | None = None) -> Pixels:
    """Decode a photo upright. It is halved as often as leaves it `shortest_side`."""
    with _opened(data) as photo:
        # An interrupted copy can leave zeros in place of the rest, and libjpeg decodes those as picture.
        if data.startswith(jpeg.START) and data.endswith(bytes(64)) and not jpeg.has_end_marker(data):
            raise EOFError
        if shortest_side:
            photo.draft(None, (shortest_side, shortest_side))
        _require_memory(photo.width * photo.height)
        plain_jpeg = photo.format in ("JPEG", "MPO") and photo.mode != "CMYK"
        picture = _decode_jpeg(data, Size(*photo.size)) if plain_jpeg else None
        if picture is None:
            rgb = _as_rgb(photo)
            picture = np.frombuffer(rgb.tobytes("raw", "BGR"), np.uint8).reshape(rgb.height, rgb.width, 3)
        transposed, flip = _ORIENTATIONS.get(_orientation(photo), (False, None))
    try:
        picture = halved_to(picture, shortest_side) if shortest_side else picture
        picture = cast(Pixels, cv2.transpose(picture)) if transposed else picture
        return picture if flip is None else cast(Pixels, cv2.flip(picture, flip))
    except cv2.error as error:
        if error.code != cv2.Error.StsNoMem:
            raise
        raise ImageTooLargeError(_OUT_OF_MEMORY) from None


def encode_jpeg(picture: Pixels, quality: int = 90) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def halved(picture: Pixels) -> Pixels:
    """OpenCV has a fast path for averaging exact halves."""
    width, height = picture.shape[1] // 2, picture.shape[0] // 2
    return _resized(picture[: 2 * height, : 2 * width], Size(width, height), cv2.INTER_AREA)


def halved_to(picture: Pixels, shortest_side: int) -> Pixels:
    """As often as leaves it that shortest side."""
    while min(picture.shape[:2]) // 2 >= shortest_side:
        picture = halved(picture)
    return picture


def resize(picture: Pixels, size: Size) -> Pixels:
    """Shrink by averaging, so that a small insect cannot fall between samples."""
    while picture.shape[1] >= 2 * size.width and picture.shape[0] >= 2 * size.height:
        picture = halved(picture)
    across, down = picture.shape[1] / size.width, picture.shape[0] / size.height
    if across * down > 3 and min(across, down) >= 1 and max(across, down) <= 3:
        # Twice as fast as the area filter here, and it gives each pixel at least half its share.
        return halved(_resized(picture, Size(2 * size.width, 2 * size.height), cv2.INTER_LINEAR))
    # Its area filter stops averaging when either side grows, so shrink first and then enlarge.
    shrunk = Size(min(size.width, picture.shape[1]), min(size.height, picture.shape[0]))
    return _resized(_resized(picture, shrunk, cv2.INTER_AREA), size, cv2.INTER_LINEAR)


def scaled(picture: Pixels, scale: float) -> Pixels:
    return resize(picture, Size(*(max(1, round(side * scale)) for side in size_of(picture))))


def within(picture: Pixels, side: int) -> Pixels:
    """Shrunk, if it must be, to that longest side."""
    return scaled(picture, min(1.0, side / max(picture.shape[:2])))


def _resized(picture: Pixels, size: Size, method: int) -> Pixels:
    if size_of(picture) == size:
        return picture
    return cast(Pixels, cv2.resize(picture, size, interpolation=method))


def swap_channels(picture: Pixels) -> Pixels:
    """BGR to RGB, or back."""
    return cast(Pixels, cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))


def ringed(picture: Pixels, places: Iterable[tuple[int, int]], radius: float, side: int) -> Pixels:
    """A copy within that longest side, with a red ring round each place."""
    shown = within(picture, side).copy()
    shrink = len(shown) / len(picture)
    for x, y in places:
        centre = round(x * shrink), round(y * shrink)
        cv2.circle(shown, centre, max(3, round(radius * shrink)), (0, 0, 255), 1, cv2.LINE_AA)
    return shown
