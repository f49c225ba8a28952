"""Store a night or an outage as a few rows, not thousands."""

from dataclasses import replace

from edgepest.core.reading import CameraReading

_EVERY_S = 600


class Repeats:
    """After the first reading with a fault, like ones are counted. The last stands for them in `repeats`."""

    def __init__(self) -> None:
        self._passed: CameraReading | None = None
        self._held: CameraReading | None = None

    def release(self) -> list[CameraReading]:
        held, self._held = self._held, None
        return [held] if held else []

    def add(self, reading: CameraReading, alone: bool = False) -> list[CameraReading]:
        """The readings to store now. One that is to stand `alone` is not counted with others."""
        last = self._passed
        same = last and (last.status, last.reason, last.model) == (
            reading.status,
            reading.reason,
            reading.model,
        )
        if not (last and same) or reading.probabilities or alone:
            self._passed = reading
            return [*self.release(), reading]
        self._held = replace(reading, repeats=1 + (self._held.repeats if self._held else 0))
        if reading.monotonic_s - last.monotonic_s < _EVERY_S:
            return []
        self._passed = reading
        return self.release()
