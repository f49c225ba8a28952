"""Latency targets, and the verdict that every interface shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgepest.core.manifest import TARGETS_MS
from edgepest.core.reading import CameraReading, TargetScope

RECENT_READING_COUNT = 100
"""The number of readings that a running p50 covers, in the monitor's output and on the page."""


@dataclass(frozen=True)
class LatencyTarget:
    """A user's target has the scope `frame`. A paper's has the scope `input`, which is what papers time."""

    limit_ms: float
    scope: TargetScope

    def __str__(self) -> str:
        if self.scope == "frame":
            return f"the target of {self.limit_ms:g} ms per frame"
        return f"the paper's {self.limit_ms:g} ms per model input"

    def is_met(self, *, input_ms: float, frame_ms: float) -> bool:
        """Return the verdict, given the time for one model input and from a decoded frame to its reading."""
        return (frame_ms if self.scope == "frame" else input_ms) <= self.limit_ms


def get_paper_target(architecture: str) -> LatencyTarget | None:
    limit_ms = TARGETS_MS.get(architecture)
    return LatencyTarget(limit_ms, "input") if limit_ms else None


def choose_target(user_target_ms: float | None, architecture: str) -> LatencyTarget | None:
    """Return the user's target if there is one, and otherwise that of the architecture's paper."""
    return LatencyTarget(user_target_ms, "frame") if user_target_ms else get_paper_target(architecture)


def parse_stored_target(
    target_ms: float | None, target_scope: TargetScope | None, model_id: str
) -> LatencyTarget | None:
    """Return the target that a reading's fields describe.

    A reading from a release without `target_scope` has a user's target unless `target_ms` is its paper's.
    """
    if not target_ms:
        return None
    if target_scope:
        return LatencyTarget(target_ms, target_scope)
    paper_target = get_paper_target(model_id.partition("@")[0])
    is_paper_target = paper_target is not None and paper_target.limit_ms == target_ms
    return LatencyTarget(target_ms, "input" if is_paper_target else "frame")


def get_reading_target(reading: CameraReading) -> LatencyTarget | None:
    return parse_stored_target(reading.target_ms, reading.target_scope, reading.model)


@dataclass(frozen=True)
class LatencySummary:
    """The latency of one model on one camera. The verdict is on p50."""

    input_p50_ms: float
    input_p99_ms: float
    frame_p50_ms: float
    frame_p99_ms: float
    target: LatencyTarget | None

    @classmethod
    def from_samples(
        cls, input_ms: Sequence[float], frame_ms: Sequence[float], target: LatencyTarget | None
    ) -> "LatencySummary":
        input_p50_ms, input_p99_ms = np.percentile(input_ms, [50, 99]).astype(float).round(3).tolist()
        frame_p50_ms, frame_p99_ms = np.percentile(frame_ms, [50, 99]).astype(float).round(3).tolist()
        return cls(input_p50_ms, input_p99_ms, frame_p50_ms, frame_p99_ms, target)

    @classmethod
    def from_readings(cls, readings: Sequence[CameraReading]) -> "LatencySummary | None":
        """Summarise `readings`, oldest first, against the last one's target. None if none was graded."""
        samples = [(r.tile_ms, r.latency_ms) for r in readings if r.tile_ms and r.latency_ms]
        if not samples:
            return None
        input_ms, frame_ms = zip(*samples, strict=True)
        return cls.from_samples(input_ms, frame_ms, get_reading_target(readings[-1]))

    @property
    def is_within_target(self) -> bool | None:
        if self.target is None:
            return None
        return self.target.is_met(input_ms=self.input_p50_ms, frame_ms=self.frame_p50_ms)

    def describe_verdict(self, scope: TargetScope) -> str:
        """Return the text that follows the p50 of `scope`. It is empty unless the target has that scope."""
        if self.target is None or self.target.scope != scope:
            return ""
        return f", {'within' if self.is_within_target else 'OVER'} {self.target}"

    def describe(self) -> str:
        """Return the frame's p50, and also one input's if the target applies to that."""
        text = f"frame p50 {self.frame_p50_ms:.1f} ms{self.describe_verdict('frame')}"
        if input_verdict := self.describe_verdict("input"):
            text += f"; model p50 {self.input_p50_ms:.1f} ms{input_verdict}"
        return text
