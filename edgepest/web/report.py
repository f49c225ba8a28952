"""The scouting report: one file that prints on a page."""

from contextlib import suppress
from datetime import date
from pathlib import Path

from edgepest.core import images
from edgepest.core.errors import BadInput, Unreadable
from edgepest.core.reading import CameraReading
from edgepest.fleet.week import Week
from edgepest.web.render import render

_PICTURE_SIDE = 800


def day_in(text: str | None) -> date | None:
    try:
        day = date.fromisoformat(text.strip()) if text else None
        if not day or 1971 <= day.year < 2200:
            return day
    except ValueError:
        pass
    raise BadInput(f"'{text}' is not a date. Write it like 2027-06-06.")


def _jpeg(store: Path, reading: CameraReading | None) -> bytes | None:
    with suppress(Unreadable):
        if reading and reading.evidence:
            picture = images.decode(images.read_bytes(store / reading.evidence), _PICTURE_SIDE // 2)
            return images.encode_jpeg(images.within(picture, _PICTURE_SIDE), 80)
    return None


def report_page(store: Path, week: Week) -> str:
    worst = [(plant, reading, _jpeg(store, reading)) for plant, reading in week.worst]
    return render("report.html", week=week, worst=worst)
