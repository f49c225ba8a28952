"""Grade less often while the box is hot."""

import logging
import math

from edgepest.runtime.sensors import Sensors

log = logging.getLogger(__name__)

_EVERY_S, _COOLING_C, _SLOWER = 30, 10, 4


class Thermostat:
    def __init__(self, sensors: Sensors, hot_c: float) -> None:
        self.temperature_c: float | None = None
        self._sensors, self._hot_c, self.hot, self._read_at_s = sensors, hot_c, False, -math.inf

    def update(self, now_s: float) -> None:
        if now_s - self._read_at_s < _EVERY_S:
            return
        self.temperature_c, self._read_at_s = self._sensors.temperature_c(), now_s
        hot = (self.temperature_c or 0) >= self._hot_c - _COOLING_C * self.hot
        if hot and not self.hot:
            log.warning("The box is at %.0f °C. Intervals are %d times as long.", self.temperature_c, _SLOWER)
        elif self.hot and not hot:
            log.warning("The box has cooled. Intervals are as set.")
        self.hot = hot

    def pace(self, interval_s: float) -> float:
        return _SLOWER * max(interval_s, 0.25) if self.hot else interval_s
