"""Which boxes need a visit, and why."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from edgepest.fleet.messages import Health, Message
from edgepest.runtime.store.reader import facts
from edgepest.runtime.store.series import ROSTER, Series

BOX = "box"
_BOX_SILENT_S, _CAMERA_SILENT_S = 180, 1500
"""Three missed health messages, and two missed rows of a lasting fault."""
_LEAST_FREE_MB = 500
_DARK_FOR_S = 26 * 3600
_FAULTS = ("blank", "blurred", "corrupt", "unfamiliar", "invalid_output", "glare")


class Presence(Message):
    """What a hub knows of a box, apart from its readings."""

    online: bool = True
    heard_unix_s: float = 0
    health: Health | None = None
    doubled_unix_s: float = 0
    """When two stores last took turns under this name."""

    def is_silent(self, now: datetime) -> bool:
        return not self.online or now.timestamp() - self.heard_unix_s > _BOX_SILENT_S


def presences(connection: sqlite3.Connection) -> dict[str, Presence]:
    """Of the boxes that are not retired."""
    rosters, known = facts(connection, ROSTER), facts(connection, BOX).items()
    return {box: Presence.model_validate_json(text) for box, text in known if rosters.get(box) != "[]"}


def silence(series: Series, now: datetime) -> str | None:
    """Why the camera is giving no pictures, if it should be."""
    latest, lapse_s = series.latest, (series.graded and series.graded.lapse_s) or 0
    if latest.status in ("no_signal", "frozen"):
        return latest.reason or latest.status
    patience_s = _DARK_FOR_S if latest.status == "inactive" else max(_CAMERA_SILENT_S, lapse_s)
    return "it has stopped giving readings" if now.timestamp() - latest.unix_s > patience_s else None


def _camera_fault(series: Series, now: datetime) -> str | None:
    latest = series.latest
    if latest.status in _FAULTS and not series.steady(now):
        return latest.reason or latest.status
    resting = latest.status in ("dark", "inactive")
    if resting and series.graded and now.timestamp() - series.graded.unix_s > _DARK_FOR_S:
        return "it has had no grade for over a day"
    return silence(series, now)


def _health_faults(health: Health) -> Iterable[str]:
    if health.free_mb < _LEAST_FREE_MB:
        yield f"only {health.free_mb:.0f} MB are free on its disk"
    if health.unstored:
        yield f"{health.unstored} readings could not be stored"
    if health.hot:
        yield "it is slowed by heat"
    if not health.clock_trusted:
        yield "its clock is not set"


def visits(series: Iterable[Series], boxes: Mapping[str, Presence], now: datetime) -> dict[str, list[str]]:
    """By box. A silent one's cameras are not listed too."""
    silent = [box for box, presence in sorted(boxes.items()) if presence.is_silent(now)]
    reasons: dict[str, list[str]] = defaultdict(list, {box: ["it is offline"] for box in silent})
    for one in series:
        if one.latest.box not in silent and (fault := _camera_fault(one, now)):
            reasons[one.latest.box].append(f"{one.latest.camera}: {fault}")
    for box, presence in boxes.items():
        if now.timestamp() - presence.doubled_unix_s < _BOX_SILENT_S:
            reasons[box].append("two boxes have this name, so their cameras are mixed up; rename one")
        if box not in silent and presence.health:
            reasons[box] += _health_faults(presence.health)
    return {box: list(dict.fromkeys(own)) for box, own in reasons.items() if own}
