"""Synthetic frames, and a grader that does all of its work on them."""

import math
import re
from dataclasses import replace

import cv2
import numpy as np

from edgepest.core.errors import BackendUnavailable, BadInput
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Pixels, Size, size_of
from edgepest.data import drawn
from edgepest.runtime.backends.protocol import Backend
from edgepest.runtime.backends.variants import Variant
from edgepest.runtime.grader import Grader

DEFAULT_FRAME_SIZE = Size(1920, 1080)
MIN_FRAME_SIDE, MAX_FRAME_SIDE = 32, 16_384
_APHID_COUNT = 30
_STEM_POSITIONS = (0.3, 0.5, 0.7)
_STEM_COLOUR = (20, 40, 25)


def parse_frame_size(text: str) -> Size:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", text)
    if not match:
        raise BadInput(f"The frame size must be WIDTHxHEIGHT in pixels, such as 1280x720; got {text!r}.")
    size = Size(int(match[1]), int(match[2]))
    if min(size) < MIN_FRAME_SIDE or max(size) > MAX_FRAME_SIDE:
        raise BadInput(
            f"The frame's width and height must each be {MIN_FRAME_SIDE} to {MAX_FRAME_SIDE:,} pixels; "
            f"got {size}."
        )
    return size


def draw_frame(size: Size, seed: int = 0) -> Pixels:
    """Return a leaf with aphids that passes the frame check, however far a model scales it down."""
    rng = np.random.default_rng(seed)
    leaf = drawn.draw_leaf(rng, DEFAULT_FRAME_SIZE)
    drawn.draw_colony(leaf, rng, _APHID_COUNT)
    leaf = drawn.with_noise(leaf, rng)[: size.height, : size.width]
    leaf_size = size_of(leaf)
    padding = (0, size.height - leaf_size.height, 0, size.width - leaf_size.width)
    frame = np.asarray(cv2.copyMakeBorder(leaf, *padding, cv2.BORDER_WRAP), np.uint8)
    # Veins and aphids vanish in a small copy, which would be refused as blurred. These edges remain.
    for position in _STEM_POSITIONS:
        column = round(position * size.width)
        frame[:, column : column + math.ceil(size.width / 60)] = _STEM_COLOUR
    return frame


def build_timing_grader(model: ModelFolder, variant: Variant, backend: Backend) -> Grader:
    """Return a grader that runs the out-of-distribution check, but refuses no frame because of it."""
    familiarity = model.familiarity()
    if familiarity:
        familiarity = replace(familiarity, unfamiliar=np.inf)
    return Grader(model.manifest, backend, variant.backend, variant.precision, familiarity)


def grade_in_full(grader: Grader, frame: Pixels) -> int:
    """Grade `frame` and return its tile count. A refused frame is an error: its time would be too short."""
    reading = grader.grade(frame)
    if reading.label is None:
        raise BackendUnavailable(
            f"{reading.model} on {reading.backend} {reading.precision} cannot be timed on a "
            f"{size_of(frame)} frame: {reading.reason}."
        )
    return reading.tiles
