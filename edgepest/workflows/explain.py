"""A figure of why a model gave each photo its label."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edgepest.core import images
from edgepest.core.count_framing import CountFraming
from edgepest.core.errors import BadInput
from edgepest.core.framing import Framing
from edgepest.core.images import Pixels
from edgepest.core.reading import Reading
from edgepest.evaluation.plots import drawing
from edgepest.models.grad_cam import grad_cam
from edgepest.models.network import Network

SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
MOST_PHOTOS = 40
_SHOWN_SIDE, _MARKED_SIDE, _MOST_BARS = 900, 2000, 8

Heat = NDArray[np.float32]


@dataclass(frozen=True)
class Explanation:
    reading: Reading
    picture: Pixels
    heat: dict[str, Heat]
    """By branch, from 0 to 1, at the picture's size."""


def explain(network: Network, framing: Framing, picture: Pixels, reading: Reading, label: int) -> Explanation:
    """A wide frame's maps are those of its tiles, side by side. A counter marks its insects instead."""
    if isinstance(framing, CountFraming):
        return Explanation(
            reading, images.ringed(picture, reading.insects or (), framing.ring_px, _MARKED_SIDE), {}
        )
    shown = images.within(picture, _SHOWN_SIDE)
    scales = np.divide(shown.shape[:2], picture.shape[:2])
    heat = {name: np.zeros(shown.shape[:2], np.float32) for name in network.branches()}
    for spans in framing.spans(images.size_of(picture)):
        tile = picture[spans]
        place = tuple(
            slice(int(s.start * k), int(np.ceil(s.stop * k))) for s, k in zip(spans, scales, strict=True)
        )
        for name, coarse in grad_cam(network, framing.fit(tile), label).items():
            part, upright = heat[name][place], np.rot90(coarse, -framing.turns(images.size_of(tile)))
            np.maximum(part, cv2.resize(upright, part.shape[::-1], interpolation=cv2.INTER_LINEAR), out=part)
    return Explanation(reading, shown, {name: one / (one.max() or 1) for name, one in heat.items()})


def check_target(out: Path, photos: Sequence[Path]) -> None:
    if out.suffix.lower() not in SUFFIXES:
        raise BadInput(f"{out} needs to end in one of {', '.join(SUFFIXES)}. Rename it.")
    if out.exists() and any(photo.exists() and out.samefile(photo) for photo in photos):
        raise BadInput(f"{out} is one of the photos to explain. Write to another place.")
    if len(photos) > MOST_PHOTOS:
        raise BadInput(f"{len(photos)} photos are more than one figure holds. Give at most {MOST_PHOTOS}.")


def draw(explanations: Sequence[Explanation], label: str | None, out: Path) -> None:
    """A row for each photo: the photo, each branch's map, and the probabilities."""
    columns = len(explanations[0].heat) + 2
    out.parent.mkdir(parents=True, exist_ok=True)
    side = 3 if explanations[0].heat else 7  # inches; small insects need room
    with drawing(side + 3.2 * (columns - 1), side * len(explanations), out) as figure:
        widths = [side] + [3] * (columns - 1)
        grid = figure.subplots(len(explanations), columns, squeeze=False, width_ratios=widths)
        for (photo, *maps, bars), one in zip(grid, explanations, strict=True):
            for axes in (photo, *maps):
                axes.imshow(images.swap_channels(one.picture))
                axes.set_axis_off()
            counted = "" if one.reading.count is None else f": {one.reading.count} counted"
            photo.set_title(Path(one.reading.source).name + counted)
            likeliest = sorted(one.reading.probabilities, key=one.reading.probabilities.__getitem__)[
                -_MOST_BARS:
            ]
            for axes, (name, heat) in zip(maps, one.heat.items(), strict=True):
                axes.imshow(heat, cmap="inferno", alpha=0.55, vmin=0, vmax=1)
                axes.set_title(f"{name}: evidence for {label or likeliest[-1]}")
            shown = {name: p for name, p in one.reading.probabilities.items() if name in likeliest}
            drawn = bars.barh(
                range(len(shown)), list(shown.values()), tick_label=list(shown), color="seagreen"
            )
            bars.bar_label(drawn, [f"{p:.0%}" for p in shown.values()], padding=2)
            bars.set(xlim=(0, 1.15), xticks=[0, 0.5, 1], title="probability")
            bars.invert_yaxis()
