"""One box's settings, from a TOML file or the command line. docs/box-config.md explains each key."""

import socket
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)

from edgepest.core.counting import checked_limits, parsed_unit
from edgepest.core.errors import BadInput
from edgepest.core.settings import Record
from edgepest.runtime.backends.variants import VARIANTS
from edgepest.runtime.box.hours import Hours

DEFAULT_STORE = "edgepest-store"
_A_YEAR_S = 366 * 86_400


def _as_name(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _passing(check: Callable[[Any], object]) -> AfterValidator:
    def checked(value: Any) -> Any:
        try:
            check(value)
        except BadInput as error:
            raise ValueError(str(error).rstrip(".")) from None
        return value

    return AfterValidator(checked)


def _as_region(sides: list[float]) -> list[float]:
    if len(sides) != 4 or not (0 <= sides[0] < sides[2] <= 1 and 0 <= sides[1] < sides[3] <= 1):
        raise ValueError("write [left, top, right, bottom] as shares of the frame, like [0.25, 0, 0.75, 1]")
    return sides


Name = Annotated[str, BeforeValidator(_as_name), Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Seconds = Annotated[float, Field(gt=0, le=_A_YEAR_S)]
Models = Annotated[list[Name], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Shared(Record):
    """What the top of the file sets for every camera, and a camera may set for itself."""

    models: Models = Field(default=[], validation_alias=AliasChoices("model", "models"))
    field: Name | None = None
    interval_s: Annotated[float, Field(ge=0, le=86_400)] | None = None
    active_hours: Annotated[str, _passing(Hours.parse)] | None = None
    limits: Annotated[list[int], _passing(checked_limits)] | None = None
    unit: Annotated[str, _passing(parsed_unit)] | None = None
    any_picture: StrictBool = False
    steady_s: Annotated[float, Field(ge=0, le=_A_YEAR_S)] = 30
    lapse_s: Seconds | None = None
    frozen_s: Seconds = 1800
    evidence_every_s: Annotated[float, Field(ge=0, le=_A_YEAR_S)] = 3600

    @model_validator(mode="before")
    @classmethod
    def _one_list(cls, table: Any) -> Any:
        if isinstance(table, dict) and {"model", "models"} <= table.keys():
            raise ValueError("give model or models, not both")
        return table

    @field_validator("*", mode="before")
    @classmethod
    def _no_switch(cls, value: Any, info: ValidationInfo) -> Any:
        takes_switch = cls.model_fields[str(info.field_name)].annotation is bool
        if isinstance(value, bool) and not takes_switch:  # it would be read as 0 or 1
            raise ValueError("it takes a value, not true or false")
        return value


class CameraConfig(Shared):
    source: Annotated[str, BeforeValidator(_as_name)]
    name: Name | None = None
    password_file: Name | None = None
    password_env: Name | None = None
    ca_file: Name | None = None
    timeout_s: Annotated[float, Field(ge=1, le=3600)] | None = None
    plot: Name | None = None
    latitude: Annotated[float, Field(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Field(ge=-180, le=180)] | None = None
    region: Annotated[list[float], AfterValidator(_as_region)] = [0, 0, 1, 1]
    scale: Annotated[float, Field(ge=0.05, le=4)] = 1
    frame_width: Annotated[int, Field(ge=32, le=32_768)] | None = None

    @model_validator(mode="after")
    def _pairs(self) -> "CameraConfig":
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("give both latitude and longitude, or neither")
        return self


class BoxConfig(Shared):
    format_version: Literal[1] = 1
    box: Name = Field(default_factory=socket.gethostname)
    store: Name = DEFAULT_STORE
    quota_mb: Annotated[float, Field(ge=1, le=1e9)] = 4000
    flush_s: Annotated[float, Field(ge=0, le=3600)] = 1
    backend: str = "auto"
    precision: str = "auto"
    target_ms: Annotated[float, Field(gt=0)] | None = None
    hot_c: Annotated[float, Field(ge=30, le=150)] = 85
    trust_clock: StrictBool = False
    camera: Annotated[list[CameraConfig], Field(min_length=1, max_length=256)]

    @field_validator("backend", "precision")
    @classmethod
    def _known(cls, value: str, info: ValidationInfo) -> str:
        known = dict.fromkeys(["auto", *(getattr(variant, str(info.field_name)) for variant in VARIANTS)])
        if value not in known:
            raise ValueError(f"use one of {', '.join(known)}")
        return value

    def cameras(self) -> list[CameraConfig]:
        """Each with the box's settings where it has none of its own."""
        return [
            camera.model_copy(
                update={
                    key: getattr(self, key) for key in Shared.model_fields.keys() - camera.model_fields_set
                }
            )
            for camera in self.camera
        ]
