"""Grade without pause, to see what heat does to latency and what a reading costs in energy."""

import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from edgepest.runtime.sensors import Sensors

_SAMPLE_S = 0.5


@dataclass(frozen=True)
class Sustained:
    readings: int
    first_p50_ms: float
    last_p50_ms: float
    """Over the first and the last tenth of the readings."""
    start_temperature_c: float | None
    peak_temperature_c: float | None
    power_mode: str | None
    power_w: float | None
    millijoules_per_reading: float | None
    """All that the module drew, idle draw included."""


def sustain(run: Callable[[], list[float]], sensors: Sensors) -> Sustained:
    """`run` grades frames and returns each one's milliseconds."""
    temperatures, powers, done = [sensors.temperature_c()], [], threading.Event()

    def sample() -> None:
        while True:
            ended = done.wait(_SAMPLE_S)
            powers.append(sensors.power_mw())
            temperatures.append(sensors.temperature_c())
            if ended:
                return

    sampler = threading.Thread(target=sample)
    sampler.start()
    began = time.perf_counter()
    try:
        times_ms = run()
    finally:
        elapsed_s = time.perf_counter() - began
        done.set()
        sampler.join()
    tenth, drawn = max(1, len(times_ms) // 10), [power for power in powers if power is not None]
    power_mw = statistics.mean(drawn) if drawn else None
    return Sustained(
        readings=len(times_ms),
        first_p50_ms=round(statistics.median(times_ms[:tenth]), 3),
        last_p50_ms=round(statistics.median(times_ms[-tenth:]), 3),
        start_temperature_c=temperatures[0],
        peak_temperature_c=max((t for t in temperatures if t is not None), default=None),
        power_mode=sensors.power_mode(),
        power_w=power_mw and round(power_mw / 1000, 2),
        millijoules_per_reading=power_mw and round(power_mw * elapsed_s / len(times_ms), 2),
    )
