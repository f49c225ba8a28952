"""`manifest.json`: what a model folder holds, and how it was made."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, model_validator

from edgepest.core.count_framing import CountFraming
from edgepest.core.counting import Counting
from edgepest.core.framing import Framing
from edgepest.core.reading import Task
from edgepest.core.settings import Record

FORMAT_VERSION = 1
INPUT = "images"
SCORES = "scores"
EMBEDDING = "embedding"
DENSITY = "density"
MAX_BATCH = 32
FP32_MARK = ".fp32"
"""Ends the name of each node that a half-precision graph keeps in FP32."""

TARGETS_MS = {"aphid-resnetswin": 14.0, "hypest-net": 22.0}
"""The latency that each architecture's paper reports."""

Purpose = Literal["field", "demo", "timing"]
Interval = tuple[float, float]


class StoredFile(Record):
    name: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
    sha256: str
    size_bytes: int
    omitted: bool = False
    """Left out of this copy on purpose."""


class Change(Record):
    """A graph's figure minus the checkpoint's, with its paired 95% interval."""

    mean: float
    interval: Interval


class GateResult(Record):
    """One graph on one back end, compared with the checkpoint."""

    graph: str
    backend: str
    precision: str
    device: str
    photos: int
    views: int
    agreement: float
    accuracy: Change | None = None
    recall: dict[str, Change] = {}
    latency_ms: float
    faults: list[str] = []

    @property
    def passed(self) -> bool:
        return not self.faults


class Calibration(Record):
    photos: list[str]
    seed: int
    method: str
    percentile: float


class FrameLimits(Record):
    """What the frame check lets through."""

    highlights: float = 64
    shadows: float = 140
    burnt: float = 0.2
    sharpness: float = 0.125


class DetailLimits(Record):
    """Below these, a reading of small insects is uncertain."""

    colour: float = 1.2
    texture: float = 0.5
    crispness: float = 0.5


class Training(Record):
    epochs: float
    minutes: float
    seed: int
    pretrained: bool
    validation_accuracy: float
    group_by: str | None = None
    recipe: dict[str, Any] = {}
    teacher: str | None = None


class Manifest(Record):
    format_version: Literal[1] = 1
    architecture: str
    backbone: str | None = None
    """The timm name behind `compact`, or Aphid-ResNetSwin's Swin, so that a new default breaks no folder."""
    purpose: Purpose = "field"
    task: Task
    labels: Annotated[list[str], Field(min_length=2)]
    framing: Annotated[Framing | CountFraming, Field(discriminator="view")]
    frame_limits: FrameLimits = FrameLimits()
    detail_limits: DetailLimits = DetailLimits()
    counting: Counting = Counting()
    outputs: list[str] = [SCORES, EMBEDDING]
    max_batch: Annotated[int, Field(ge=1)] = MAX_BATCH
    training: Training | None = None
    files: dict[str, StoredFile] = {}
    """By role: `weights`, `reference`, `familiarity`, `calibration`, and each graph's name."""
    float_layers: dict[str, list[str]] = {}
    """By graph: the layers that stay at a higher precision, being sensitive or liable to overflow."""
    gates: list[GateResult] = []
    calibration: Calibration | None = None
    calibrated_with: dict[str, str] = {}
    """By graph: the hash of the calibration file that it was made from."""
    split: dict[str, list[str]] = {}
    """Photo hashes under `train`, `val`, `test` and `unused`."""
    checksum: str = ""
    """Of everything above: swapped labels or a wrong scale would otherwise load without complaint."""

    @model_validator(mode="after")
    def _labels_differ(self) -> "Manifest":
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("a label is repeated")
        return self

    @property
    def model_id(self) -> str:
        return f"{self.architecture}@{self.files['weights'].sha256[:12]}"

    @property
    def target_ms(self) -> float | None:
        return TARGETS_MS.get(self.architecture)
