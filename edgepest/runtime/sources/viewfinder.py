"""A camera's whole picture, for whoever is aiming and focusing it."""

import math
import time

from edgepest.runtime.sources.frames import Frame, Gap

_AIMING_S = 5.0


class Viewfinder:
    """It holds a frame only while it is being asked for one."""

    def __init__(self) -> None:
        self._until_s = -math.inf
        self._shown: Frame | Gap | None = None

    def is_aiming(self) -> bool:
        return time.monotonic() < self._until_s

    def show(self, frame: Frame | Gap) -> None:
        self._shown = frame if self.is_aiming() else None

    def look(self) -> Frame | Gap | None:
        shown = self._shown if self.is_aiming() else None
        self._until_s = time.monotonic() + _AIMING_S
        self._shown = shown
        return shown
