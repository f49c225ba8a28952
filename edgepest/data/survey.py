"""One pass over a set's files, keeping a kilobyte of each photo."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from edgepest.core import images
from edgepest.core.errors import Unreadable
from edgepest.core.parallel import read_ahead
from edgepest.core.progress import Progress, silent, tracked
from edgepest.data import twins
from edgepest.data.photos import Photo

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surveyed:
    photo: Photo
    hash: str
    size: images.Size
    brightness: float
    thumbnail: twins.Thumbnail = field(compare=False)


def _survey_one(photo: Photo) -> Surveyed | Unreadable:
    try:
        data = images.read_bytes(photo.path)
        size, small = images.upright_size(data), images.decode(data, twins.DECODED_SIDE)
    except Unreadable as error:
        return error
    thumbnail = twins.thumbnail(small)
    return Surveyed(photo, images.photo_hash(data), size, float(thumbnail.mean()), thumbnail)


def survey_each(photos: Sequence[Photo], progress: Progress = silent) -> Iterator[Surveyed | Unreadable]:
    return tracked(read_ahead(_survey_one, photos), len(photos), "Checking photos", progress)


def survey(photos: Sequence[Photo], progress: Progress = silent) -> list[Surveyed]:
    """The photos that can be read. Each of the others is logged."""
    readable = []
    for photo, result in zip(photos, survey_each(photos, progress), strict=True):
        if isinstance(result, Unreadable):
            log.warning("Left out %s: %s.", photo.path, result)
        else:
            readable.append(result)
    return readable
