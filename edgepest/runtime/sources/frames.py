"""What a source yields."""

from collections.abc import Generator
from dataclasses import dataclass

from edgepest.core.images import Pixels
from edgepest.core.reading import Status


@dataclass(frozen=True)
class Origin:
    """The file in a watched folder that a frame or a gap came from."""

    path: str
    keys: tuple[str, ...]
    """Stored with the reading, so that the image is graded once."""


@dataclass(frozen=True)
class Frame:
    picture: Pixels
    position_s: float | None = None
    decode_ms: float | None = None
    age_ms: float | None = None
    """Since it reached the box."""
    dropped: int = 0
    """Frames passed over since the last one."""
    origin: Origin | None = None


@dataclass(frozen=True)
class Gap:
    """A frame was due and none came."""

    status: Status
    reason: str
    origin: Origin | None = None


Frames = Generator[Frame | Gap, None, None]
