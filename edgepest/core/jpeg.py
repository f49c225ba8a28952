"""JPEG structure: where an image ends, found by its markers without decoding it."""

import re
from collections.abc import Iterable, Iterator

from edgepest.core.errors import Unreadable

START = b"\xff\xd8\xff"
_START_OF_IMAGE, _END_OF_IMAGE = 0xD8, 0xD9
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
"""Excludes the stuffed zeros and restart markers of entropy-coded data."""


def _scan_markers(data: bytes | bytearray, offset: int) -> tuple[int, int | None]:
    """Skip segments from `offset` up to the next start-of-image or end-of-image marker.

    Returns that marker's offset and code, or the offset at which to resume and None if `data` ends first.
    A thumbnail's markers lie inside a segment, and are skipped with it.
    """
    while match := _MARKER.search(data, offset):
        code = data[match.start() + 1]
        if code in (_START_OF_IMAGE, _END_OF_IMAGE):
            return match.start(), code
        length_field = data[match.end() : match.end() + 2]
        if len(length_field) < 2:
            return match.start(), None
        offset = match.end() + int.from_bytes(length_field, "big")
    return max(offset, len(data) - 1), None


def has_end_marker(data: bytes) -> bool:
    """Whether the JPEG at the start of `data` is complete, whatever follows it."""
    return _scan_markers(data, 2)[1] == _END_OF_IMAGE


def split_jpeg_stream(chunks: Iterable[bytes], max_image_bytes: int) -> Iterator[bytes]:
    """Yield each JPEG in a byte stream as soon as it ends, and discard what lies between them.

    An image that the next one interrupts is yielded as it is, so that decoding reports the damage.
    """
    buffer = bytearray()
    scan_offset = 0  # 0 between images
    for chunk in chunks:
        buffer += chunk
        while True:
            if not scan_offset:
                start_index = buffer.find(START)
                if start_index < 0:
                    del buffer[: 1 - len(START)]
                    break
                del buffer[:start_index]
                scan_offset = 2
            scan_offset, code = _scan_markers(buffer, scan_offset)
            if code is None:
                break
            end_index = scan_offset + 2 if code == _END_OF_IMAGE else scan_offset
            yield bytes(buffer[:end_index])
            del buffer[:end_index]
            scan_offset = 0
        if len(buffer) > max_image_bytes:
            raise Unreadable(f"an image is over the limit of {max_image_bytes // 10**6} MB")
