"""Whether each alert's condition holds now."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from typing import Any

from edgepest.fleet import need
from edgepest.fleet.config import Rule, Threshold
from edgepest.fleet.visits import Presence, silence
from edgepest.runtime.store.series import Series

_PLACE = ("box", "camera", "series", "field", "plot", "latitude", "longitude")


@dataclass(frozen=True)
class Finding:
    """Where nothing is known, as at night, there is none."""

    subject: tuple[str, ...]
    holds: bool
    text: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Scene:
    series: Sequence[Series]
    boxes: Mapping[str, Presence]
    now: datetime
    threshold: Threshold | None
    broker_is_up: bool | None = None
    """None except on a hub."""

    @property
    def watched(self) -> list[Series]:
        return [one for one in self.series if not one.retired]


def _place(series: Series) -> dict[str, Any]:
    return {key: getattr(series.latest, key) for key in _PLACE}


def _name(series: Series) -> str:
    latest = series.latest
    where = ", ".join(filter(None, [latest.field, latest.plot and f"plot {latest.plot}"]))
    return f"{latest.box} {latest.camera}" + (f" ({where})" if where else "")


def _plants(scene: Scene, threshold: Threshold | None) -> Iterator[Finding]:
    for series in scene.watched:
        if steady := series.steady(scene.now):
            label, count = str(steady.steady_label), steady.steady_count
            if (holds := need.reaches(series, label, count, threshold)) is not None:
                text = f"{_name(series)} is {label}" + ("" if count is None else f", with {count} counted")
                details = {**_place(series), "label": label, "count": count}
                yield Finding(series.names, holds, text, details)


def _shares(scene: Scene, threshold: Threshold | None, share: float) -> Iterator[Finding]:
    """A field is judged while some camera is grading. It does not recover by losing sight of a plant."""
    awake = {need.field_of(series) for series in scene.watched if series.steady(scene.now)}
    ever = {b.field: b.share for b in need.blocks(scene.watched, scene.now, threshold, False, math.inf)}
    for block in need.blocks(scene.watched, scene.now, threshold, by_plot=False):
        if block.plants and block.field in awake and not block.share < share <= ever[block.field]:
            low, high = block.interval
            text = (
                f"{block.field or 'The field'} has {block.over} of {len(block.plants)} plants "
                f"{need.in_words(threshold, [block])} "
                f"({block.share:.0%}; 95% interval {low:.0%} to {high:.0%})"
            )
            details = {"field": block.field, "plants": len(block.plants), "over": block.over}
            yield Finding((block.field,), block.share >= share, text, {**details, "interval": [low, high]})


def _silences(scene: Scene) -> Iterator[Finding]:
    """Only the nearest cause is told: the broker, else a box, else a camera."""
    if scene.broker_is_up is not None:
        yield Finding(
            (), not scene.broker_is_up, f"The hub {'has' if scene.broker_is_up else 'has lost'} its broker"
        )
        if not scene.broker_is_up:
            return
    silent = {box for box, presence in scene.boxes.items() if presence.is_silent(scene.now)}
    for box in scene.boxes:
        yield Finding(
            (box,), box in silent, f"{box} is {'offline' if box in silent else 'online'}", {"box": box}
        )
    newest = sorted(scene.watched, key=lambda series: series.sequence)
    for (box, camera), series in {one.camera: one for one in newest}.items():
        if box not in silent and series.latest.status != "inactive":
            reason = silence(series, scene.now)
            text = f"{_name(series)} is silent: {reason}" if reason else f"{_name(series)} is giving readings"
            yield Finding((box, camera), bool(reason), text, _place(series))


def _retirements(scene: Scene, depths: Sequence[int]) -> Iterator[Finding]:
    """These end the episodes of what is no longer watched. A subject is that many names of a series."""

    def subjects(series: Iterable[Series]) -> set[tuple[str, ...]]:
        return {one.names[:n] for one in series for n in depths}

    for subject in subjects(scene.series) - subjects(scene.watched):
        yield Finding(subject, False, f"{' '.join(subject)} is no longer watched")


def findings(rule: Rule, scene: Scene) -> Iterator[Finding]:
    threshold = rule.at_least or scene.threshold
    if rule.share:
        return _shares(scene, threshold, rule.share)
    if rule.when == "plant":
        return chain(_plants(scene, threshold), _retirements(scene, [3]))
    return chain(_silences(scene), _retirements(scene, [1, 2]))
