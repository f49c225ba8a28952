"""A grade that one odd frame cannot change, and that lapses when readings stop."""

import math
from collections import Counter, deque
from collections.abc import Sequence

_FEWEST, _USUAL, _MOST = 3, 5, 1000
_MAJORITY = 2 / 3


class Steady:
    def __init__(self, labels: Sequence[str], ordered: bool, window_s: float | None) -> None:
        """With no window, only the last few readings count: photos may be days apart, or come in a heap."""
        self.labels, self._ordered, self._window_s = labels, ordered, window_s or 0
        self._recent: deque[tuple[float, int]] = deque(maxlen=_FEWEST if window_s is None else _MOST)
        self._held: int | None = None
        self._lapses_at = -math.inf

    @property
    def readings(self) -> int:
        """How many it rests on."""
        return len(self._recent)

    def _proposal(self) -> int | None:
        """The furthest grade that two thirds of the recent readings reach, or the class that they share."""
        votes = sorted(vote for _, vote in self._recent)
        spare = int(len(votes) * (1 - _MAJORITY) + 1e-9)
        if not self._ordered:
            commonest, count = Counter(votes).most_common(1)[0]
            return commonest if count >= len(votes) - spare else self._held
        start = votes[len(votes) // 2] if self._held is None else self._held
        return min(max(start, votes[spare]), votes[-1 - spare])

    def add(self, label: str | None, now_s: float, lapse_s: float) -> tuple[str | None, float | None]:
        """The steady label, and for how much longer it stands without another."""
        if now_s > self._lapses_at:
            self._recent.clear()
            self._held = None
        if label is not None:
            vote = self.labels.index(label)
            # On a knife's edge, old readings leaving could tip the grade on the word of one new one.
            seconded = bool(self._recent) and self._held not in (vote, self._recent[-1][1])
            self._recent.append((now_s, vote))
            self._lapses_at = max(self._lapses_at, now_s + lapse_s)
            while len(self._recent) > _USUAL and self._recent[0][0] < now_s - self._window_s:
                self._recent.popleft()
            if len(self._recent) >= _FEWEST and seconded:
                self._held = self._proposal()
        return (
            (None, None)
            if self._held is None
            else (self.labels[self._held], round(self._lapses_at - now_s, 1))
        )
