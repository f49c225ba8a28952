"""A picture at the sizes that a model and its checks take it."""

from dataclasses import dataclass

from edgepest.core import images
from edgepest.core.framing import Framing
from edgepest.core.images import Pixels
from edgepest.core.manifest import FrameLimits
from edgepest.core.reading import Status
from edgepest.runtime.frame_check import frame_fault


@dataclass(frozen=True)
class Prepared:
    scaled: Pixels
    """At the training photos' scale."""
    reduced: Pixels
    checked: Pixels
    """The reduced one, unless that was enlarged, which would make a sharp picture look blurred."""
    wide: bool

    @classmethod
    def of(cls, picture: Pixels, framing: Framing, scale: float = 1) -> "Prepared":
        reduced = framing.reduced(scaled := images.scaled(picture, scale))
        return cls(scaled, reduced, min(picture, reduced, key=len), framing.is_tiled(images.size_of(scaled)))

    def fault(self, limits: FrameLimits) -> tuple[Status, str] | None:
        return frame_fault(self.checked, limits, self.wide)
