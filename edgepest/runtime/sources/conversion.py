"""From a decoded video frame to the image that a photo of the same scene would decode to."""

from typing import TYPE_CHECKING, Any, cast

import cv2
import numpy as np

from edgepest.core import hdr, images
from edgepest.core.images import Pixels, Size
from edgepest.runtime.sources.pyav import get_pyav_version

if TYPE_CHECKING:
    import av

_HALVED_AS = {"yuv420p": "yuv422p", "yuvj420p": "yuvj422p"}
_MAX_PIXEL_ASPECT_RATIO = 4
"""No camera's pixels are longer, so a larger value is a damaged tag."""
_SQUARE_TOLERANCE = 0.02
"""Encoders tag the rounding of a resize, and resampling for that would only blur."""


def get_pixel_aspect_ratio(tagged: "av.VideoStream | av.VideoCodecContext") -> float:
    """Return a pixel's width over its height, or 1 if the tag is missing or implausible."""
    ratio = float(tagged.sample_aspect_ratio or 1)
    is_plausible = 1 / _MAX_PIXEL_ASPECT_RATIO <= ratio <= _MAX_PIXEL_ASPECT_RATIO
    return ratio if is_plausible and abs(ratio - 1) > _SQUARE_TOLERANCE else 1.0


def get_square_pixel_size(frame: "av.VideoFrame", pixel_aspect_ratio: float) -> Size:
    """Stretch the dimension that was squeezed, so that no detail is lost."""
    if pixel_aspect_ratio >= 1:
        return Size(round(frame.width * pixel_aspect_ratio), frame.height)
    return Size(frame.width, round(frame.height / pixel_aspect_ratio))


def _halve_frame(frame: "av.VideoFrame") -> "av.VideoFrame":
    """Averaged plane by plane, which leaves a quarter of the colours to convert.

    Colour is stored at half size already, so its rows are kept: it is what shows a small insect.
    """
    half = type(frame)(frame.width // 4 * 2, frame.height // 4 * 2, _HALVED_AS[frame.format.name])
    half.colorspace, half.color_range = frame.colorspace, frame.color_range
    for number, planes in enumerate(zip(frame.planes, half.planes, strict=True)):
        source, target = (
            np.frombuffer(cast(bytes, one), np.uint8).reshape(-1, one.line_size) for one in planes
        )
        target = target[: (height := planes[1].height), : (width := planes[1].width)]
        if number:
            left, right = cv2.split(source[:height, : 2 * width].reshape(height, width, 2))
            cv2.addWeighted(left, 0.5, right, 0.5, 0, target)
        else:
            cv2.resize(
                source[: 2 * height, : 2 * width], (width, height), target, interpolation=cv2.INTER_AREA
            )
    return half


def convert_frame(
    frame: "av.VideoFrame", pixel_aspect_ratio: float = 1, shortest_side: int | None = None
) -> Pixels:
    """Return `frame` in standard range, with square pixels, and upright.

    It is halved as often as leaves it `shortest_side`.
    """
    quarter_turns = round(frame.rotation / 90)
    size = get_square_pixel_size(frame, pixel_aspect_ratio)
    shortest_side = shortest_side or min(size)
    # Starting threads for each frame costs more than it saves.
    options: dict[str, Any] = {"threads": 1} if get_pyav_version() >= 17 else {}
    if frame.color_trc in (hdr.PQ, hdr.HLG):
        planes = frame.to_ndarray(format="rgb48le", **options)
        image = hdr.tone_map(
            cast(Any, cv2.cvtColor(planes, cv2.COLOR_RGB2BGR)), frame.color_trc, frame.color_primaries
        )
    else:
        is_large = min(frame.width // 4, frame.height // 4 * 2) >= shortest_side
        if is_large and pixel_aspect_ratio == 1 and frame.format.name in _HALVED_AS:
            frame = _halve_frame(frame)
        image = cast(Pixels, frame.to_ndarray(format="bgr24", **options))
    if pixel_aspect_ratio != 1:
        image = cast(Pixels, cv2.resize(image, size, interpolation=cv2.INTER_LANCZOS4))
    image = images.halved_to(image, shortest_side)
    return np.ascontiguousarray(np.rot90(image, quarter_turns)) if quarter_turns else image
