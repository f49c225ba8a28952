"""A self-contained page of latency bar charts."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgepest.core import disk
from edgepest.core.errors import BadInput
from edgepest.web.render import render

_GENERATOR = "edgepest bench"
_AXIS_MARGIN = 1.05


@dataclass(frozen=True)
class Bar:
    label: str
    segments_ms: Sequence[float]
    """Drawn end to end. Their sum is the bar's value."""
    p99_ms: float | None = None
    target_ms: float | None = None
    target_label: str = ""
    is_within_target: bool | None = None

    @property
    def total_ms(self) -> float:
        return sum(self.segments_ms)


@dataclass(frozen=True)
class Chart:
    title: str
    bars: Sequence[Bar]
    segment_names: Sequence[str] = ()

    @property
    def axis_max_ms(self) -> float:
        return _AXIS_MARGIN * max(max(bar.total_ms, bar.p99_ms or 0, bar.target_ms or 0) for bar in self.bars)

    @property
    def ticks_ms(self) -> list[float]:
        """At most five round values, from 0."""
        magnitude = 10.0 ** math.floor(math.log10(self.axis_max_ms / 5))
        steps_ms = (factor * magnitude for factor in (1, 2, 5, 10, 20))
        step_ms = next(step_ms for step_ms in steps_ms if 5 * step_ms > self.axis_max_ms)
        return [index * step_ms for index in range(1 + int(self.axis_max_ms / step_ms))]

    def format_position(self, duration_ms: float) -> str:
        """Return `duration_ms` as an SVG length along the axis."""
        return f"{100 * duration_ms / self.axis_max_ms:.2f}%"


@dataclass(frozen=True)
class Section:
    title: str
    lines: Sequence[str]
    charts: Sequence[Chart]


def validate_page_path(path: Path, overwrite: bool) -> None:
    """Create the directory and check that it is writable. An earlier bench page may always be replaced."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"The page's file name must end in .html; got {path}.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} exists and is not a file. Choose another name.")
    if path.exists() and not overwrite and f'content="{_GENERATOR}"'.encode() not in path.read_bytes():
        raise BadInput(f"The page would replace {path}. Choose another name, or pass --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryFile(dir=path.parent):
            pass
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}. Choose another directory.") from None


def write_latency_page(
    path: Path, hardware: str, sections: Sequence[Section], errors: Sequence[str] = ()
) -> None:
    page = render("latency.html", generator=_GENERATOR, hardware=hardware, sections=sections, errors=errors)
    with disk.replacing(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")
