"""The result of grading one picture."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

Task = Literal["classes", "grades", "count"]
Status = Literal[
    "ok",
    "uncertain",
    "unfamiliar",
    "unreadable",
    "corrupt",
    "dark",
    "glare",
    "blank",
    "blurred",
    "frozen",
    "no_signal",
    "inactive",
    "idle",
    "invalid_output",
]
TargetScope = Literal["frame", "input"]
"""What a latency target applies to: a whole frame, or one model input."""
NOT_WATCHING = ("no_signal", "frozen", "inactive")
Area = tuple[float, float, float, float, str]
"""A tile's left, top, right and bottom, as shares of the picture, and its own label."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    source: str
    status: Status
    reason: str | None = None
    """Why there is no label, or why it is uncertain, in words."""
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    count: int | None = None
    graded_count: int | None = None
    """The part of `count` that the label is for."""
    insects: list[tuple[int, int]] | None = None
    """Each one's x and y."""
    areas: list[Area] | None = None
    tiles: int = 0
    check_ms: float | None = None
    resize_ms: float | None = None
    inference_ms: float | None = None
    """Time in the model, over all tiles."""
    latency_ms: float | None = None
    """From the decoded picture to this reading."""
    backend: str
    precision: str
    model: str
    position_s: float | None = None
    """How far into a video file the frame is."""

    @property
    def tile_ms(self) -> float | None:
        """What the papers time: one picture of the model's input size."""
        return self.inference_ms and self.inference_ms / max(1, self.tiles)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True, kw_only=True)
class CameraReading(Reading):
    """docs/store.md explains each field."""

    id: str
    box: str
    camera: str
    series: str = "model"
    task: Task = "grades"
    field: str | None = None
    plot: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    time: str
    clock_trusted: bool
    boot_id: str
    monotonic_s: float
    repeats: int = 1
    steady_label: str | None = None
    steady_count: int | None = None
    lapse_s: float | None = None
    age_ms: float | None = None
    dropped: int = 0
    decode_ms: float | None = None
    target_ms: float | None = None
    temperature_c: float | None = None
    evidence: str | None = None
    target_scope: TargetScope | None = None

    @property
    def unix_s(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()
