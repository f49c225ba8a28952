"""Exponential backoff."""


class Backoff:
    def __init__(self, min_delay_s: float, max_delay_s: float) -> None:
        self._min_delay_s = min_delay_s
        self._max_delay_s = max_delay_s
        self._delay_s = min_delay_s

    def get_next_delay_s(self) -> float:
        """Return the delay before the next attempt, and double the one after it."""
        delay_s = self._delay_s
        self._delay_s = min(2 * delay_s, self._max_delay_s)
        return delay_s

    def reset(self) -> None:
        self._delay_s = self._min_delay_s
