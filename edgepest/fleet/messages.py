"""What goes over MQTT. docs/fleet.md has the protocol."""

import base64
import json
import re
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import AfterValidator, Base64Bytes, BaseModel, ConfigDict, Field, RootModel

from edgepest.core.reading import CameraReading
from edgepest.runtime.clock import iso
from edgepest.runtime.store.series import Roster

ROOT = "edgepest"
ONLINE, OFFLINE = b"online", b"offline"
BATCH = 500
MOST_BYTES = 16_000_000
_MOST_TEXT, _MOST_NUMBER = 4096, 2**53
_YEARS = range(1970, 2200)


def level(name: str) -> str:
    """A name as one level of a topic, with no wildcard in it."""
    return re.sub(r"[%/+#$]|[^\w -~]", lambda found: quote(found[0], safe="", errors="replace"), name)


def topic(box: str, *rest: str) -> str:
    return "/".join([ROOT, *map(level, (box, *rest))])


def encoded(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def _storable(reading: CameraReading) -> CameraReading:
    """With its time as the store sorts it, and without a path into the sender's own store."""
    moment = datetime.fromisoformat(reading.time.replace("Z", "+00:00"))
    if moment.tzinfo is None or moment.year not in _YEARS:
        raise ValueError("the time has no zone, or is absurd")
    for value in vars(reading).values():
        if isinstance(value, int | float) and abs(value) > _MOST_NUMBER:
            raise ValueError("a number is too large")
    if not (
        reading.id and reading.camera and 0 < reading.repeats < 10**7 and 0 <= reading.monotonic_s < 10**9
    ):
        raise ValueError("a value is out of range")
    if not 0 <= (reading.steady_count or 0) < 10**7:
        raise ValueError("the count is out of range")
    if reading.label is not None and (
        reading.label not in reading.probabilities or reading.confidence is None
    ):
        raise ValueError("the label has no probability")
    return replace(reading, time=iso(moment), evidence=None)


Storable = Annotated[CameraReading, AfterValidator(_storable)]
Sequence = Annotated[int, Field(ge=0, le=_MOST_NUMBER)]
StoreId = Annotated[str, Field(pattern=r"^[0-9a-f]{24}$")]


class Message(BaseModel):
    """Keys that a newer release adds are passed over."""

    model_config = ConfigDict(allow_inf_nan=False, str_max_length=_MOST_TEXT, defer_build=True)


class Place(Message):
    """Where a reading stands in its box's store. A sender with no store leaves it out."""

    store: StoreId | None = None
    sequence: Sequence = 0


class Health(Message):
    store: StoreId
    sent: Sequence
    """The last sequence that the broker has taken."""
    waiting: Sequence = 0
    unstored: Sequence = 0
    free_mb: float
    temperature_c: float | None = None
    hot: bool = False
    clock_trusted: bool
    boot_id: str = ""
    monotonic_s: Annotated[float, Field(ge=0, lt=10**9)] = 0
    roster: Roster | None = None


class Request(Message):
    store: StoreId
    after: Sequence


class Batch(Request):
    """Every reading that the store has after one sequence, through another."""

    through: Sequence
    sent: Sequence
    readings: Annotated[list[Any], Field(max_length=BATCH)]


def _as_jpeg(content: bytes) -> bytes:
    if not content.startswith(b"\xff\xd8\xff"):
        raise ValueError("it is no JPEG")
    return content


Jpeg = Annotated[Base64Bytes, AfterValidator(_as_jpeg)]


class Picture(Message):
    reading: Storable
    jpeg: Jpeg
    plain_jpeg: Jpeg | None = None


def picture_message(reading: CameraReading, *jpegs: bytes) -> bytes:
    named = zip(("jpeg", "plain_jpeg"), jpegs, strict=False)
    return encoded(
        {"reading": reading.to_dict(), **{key: base64.b64encode(one).decode() for key, one in named}}
    )


class Sent(RootModel[Storable]):
    model_config = ConfigDict(allow_inf_nan=False, str_max_length=_MOST_TEXT)
