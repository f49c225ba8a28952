"""Calibration and export settings, which the files in `calibration/` and `export/` change."""

from typing import Annotated, Literal

from pydantic import Field

from edgepest.core.settings import Record

FEWEST_IMAGES = 8


class CalibrationRecipe(Record):
    format_version: Literal[1] = 1
    images: Annotated[int, Field(ge=FEWEST_IMAGES, le=5000)] = 128
    method: Literal["percentile", "minmax", "entropy"] = "percentile"
    percentile: Annotated[float, Field(ge=50, le=100)] = 99
    seed: Annotated[int, Field(ge=0)] = 0


class ExportRecipe(Record):
    """A recipe can make the gate stricter, never looser."""

    format_version: Literal[1] = 1
    min_agreement: Annotated[float, Field(ge=0.97, le=1)] = 0.97
    min_views: Annotated[int, Field(ge=1000, le=20_000)] = 1000
    max_float_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The most of the multiply-adds that an INT8 graph may keep in float."""
