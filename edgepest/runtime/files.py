"""Grade photos, folders and video files."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.images import PHOTO_SUFFIXES
from edgepest.core.listing import files_under
from edgepest.core.parallel import read_ahead
from edgepest.core.reading import Reading
from edgepest.runtime.grader import Grader
from edgepest.runtime.sources.frames import Frame, Gap
from edgepest.runtime.sources.video import VIDEO_SUFFIXES, TimedFrame, due_frames

log = logging.getLogger(__name__)


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Open out folders. A missing path among sound ones stays, to get its own `unreadable` reading."""
    files: list[Path] = []
    empty: list[Path] = []
    for path in paths:
        if re.match(r"\w\w+:/", str(path)) and not path.exists():
            raise BadInput("`grade` reads files, not URLs. Watch a camera with `edgepest monitor`.")
        found = (
            files_under(path, PHOTO_SUFFIXES | VIDEO_SUFFIXES, list_closed=True) if path.is_dir() else [path]
        )
        files += found
        empty += [] if found else [path]
    if not files:
        raise BadInput(f"{empty[0]} holds no photos or videos. Check the path.")
    for folder in empty:
        log.warning("%s holds no photos or videos.", folder)
    if not any(file.exists() for file in files):
        raise BadInput(f"There is no file or folder {files[0]}. Check the path.")
    return files


def grade_frame(grader: Grader, frame: Frame | Gap, source: str, scale: float = 1) -> Reading:
    if isinstance(frame, Gap):
        return grader.no_label(source, frame.status, frame.reason)
    return replace(grader.grade_decoded(frame.picture, source, scale), position_s=frame.position_s)


def grade_photos(grader: Grader, photos: Sequence[Path]) -> Iterator[Reading]:
    return read_ahead(grader.grade, photos)


def _grade_video(grader: Grader, video: Path, interval_s: float) -> Iterator[Reading]:
    def graded(item: TimedFrame | Gap) -> Reading:
        if isinstance(item, Gap):
            return grade_frame(grader, item, str(video))
        shortest_side = grader.manifest.framing.needed_side(item.size)
        return grade_frame(grader, Frame(item.convert(shortest_side), item.position_s), str(video))

    return read_ahead(graded, due_frames(video, interval_s))


def _is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES


def pictures_in(files: Sequence[Path]) -> float:
    """A video counts as any number."""
    return math.inf if any(map(_is_video, files)) else len(files)


def grade_files(grader: Grader, files: Sequence[Path], interval_s: float = 0.0) -> Iterator[Reading]:
    """One reading for each photo, and for each frame of a video or each `interval_s` of it."""
    for are_videos, run in groupby(files, _is_video):
        if not are_videos:
            yield from grade_photos(grader, list(run))
            continue
        for video in run:
            yield from _grade_video(grader, video, interval_s)
