"""A graded picture with its reading."""

from dataclasses import dataclass

from edgepest.core import images
from edgepest.core.count_framing import CountFraming
from edgepest.core.framing import Framing
from edgepest.core.images import Pixels
from edgepest.core.reading import Reading

_QUALITY, _LONGEST_SIDE = 85, 4096


@dataclass(frozen=True)
class Sighting:
    picture: Pixels
    reading: Reading
    framing: Framing
    scale: float = 1
    """To that of the training photos."""

    def jpeg(self, side: int = _LONGEST_SIDE, marked: bool = True) -> bytes:
        radius = self.framing.ring_px / self.scale if isinstance(self.framing, CountFraming) else 0
        side, insects = min(side, round(self.scale * max(self.picture.shape[:2]))), self.reading.insects
        return images.encode_jpeg(
            images.ringed(self.picture, (marked and insects) or (), radius, side), _QUALITY
        )
