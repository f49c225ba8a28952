"""The hours of the day in which a camera is watched."""

import re
from dataclasses import dataclass

from edgepest.runtime.clock import Moment

_SPAN = re.compile(r"\s*(\d\d?)(?:[:.：]([0-5]\d))?\s*[-–—~]\s*(\d\d?)(?:[:.：]([0-5]\d))?\s*")
_DAY = 24 * 60


@dataclass(frozen=True)
class Hours:
    spans: tuple[tuple[int, int], ...] = ((0, _DAY),)
    """In minutes of the box's local day. One that ends before it starts runs over midnight."""

    @classmethod
    def parse(cls, text: str) -> "Hours":
        spans = []
        for part in text.split(","):
            found = _SPAN.fullmatch(part)
            start, end = (60 * int(found[n]) + int(found[n + 1] or 0) for n in (1, 3)) if found else (0, 0)
            if start == end or start >= _DAY or end > _DAY:
                raise ValueError('write it like "06:00-20:00", on a 24-hour clock')
            spans.append((start, end))
        return cls(tuple(spans))

    def include(self, now: Moment) -> bool:
        """A clock that may be wrong must not switch a camera off by day."""
        local = now.wall.astimezone()
        minute = 60 * local.hour + local.minute
        inside = (
            start <= minute < end if start < end else not end <= minute < start for start, end in self.spans
        )
        return not now.trusted or any(inside)
