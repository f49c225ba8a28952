"""From DATA to labels, splits and model inputs."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgepest.core import images
from edgepest.core.count_framing import TILE, CountFraming, working_scale
from edgepest.core.counting import Counting
from edgepest.core.errors import BadInput
from edgepest.core.framing import Framing, View, photo_sizes
from edgepest.core.images import Pixels, Size
from edgepest.core.labels import choose_labels
from edgepest.core.parallel import read_ahead
from edgepest.core.progress import Progress, tracked
from edgepest.core.reading import Task
from edgepest.data import split
from edgepest.data.families import families, members
from edgepest.data.photos import TEST, TRAIN, UNUSED, DataSpec, label_indices
from edgepest.data.read import read_photos
from edgepest.data.split import Sides
from edgepest.data.survey import Surveyed, survey
from edgepest.data.twins import twin_pairs
from edgepest.data.unlabelled import apart_from_held_out
from edgepest.models.catalogue import Architecture
from edgepest.training.examples import Examples, mapped
from edgepest.training.recipe import Recipe

log = logging.getLogger(__name__)


def rows_of(sides: Sides, *wanted: str) -> list[int]:
    return [row for row, side in enumerate(sides) if side in wanted]


def _boxes(item: Surveyed) -> NDArray[np.float64]:
    """Each one's centre, width and height, in the upright photo's pixels."""
    own = item.photo.boxes or ()
    zooms = np.array(
        [np.divide(item.size, (1, 1) if box.relative else box.marked_on or item.size) for box in own]
    )
    boxes = np.array([box[1:5] for box in own], float).reshape(-1, 4)
    boxes *= np.tile(zooms.reshape(-1, 2), 2)
    boxes[:, 2:] = np.abs(boxes[:, 2:])
    turned = any(box.marked_on and abs(x / y - 1) > 0.02 for box, (x, y) in zip(own, zooms, strict=True))
    if turned or (np.abs(boxes[:, :2] / item.size - 0.5) > 0.52).any():
        raise BadInput(
            f"{item.photo.path} is {item.size} upright, and has a box outside it or for another shape. "
            "Was it cropped or turned after it was marked? Export photos and boxes together."
        )
    return boxes


def decoded(items: Sequence[Surveyed], framing: Framing, scratch: Path, progress: Progress) -> list[Pixels]:
    def prepared(item: Surveyed) -> Pixels:
        data = images.read_bytes(item.photo.path)
        if isinstance(framing, CountFraming):
            return images.swap_channels(framing.reduced(framing.decode(data)))
        return framing.whole_input(data)

    return mapped(tracked(read_ahead(prepared, items), len(items), "Decoding", progress), scratch)


@dataclass(frozen=True)
class TrainingSet:
    task: Task
    labels: list[str]
    items: list[Surveyed]
    family: list[int]
    counting: Counting
    unlabelled: Sequence[Surveyed] = ()

    @classmethod
    def gather(cls, data: DataSpec, progress: Progress, counter: bool | None = False) -> "TrainingSet":
        """With `counter` as None, a set of boxes is for the counter."""
        photos = read_photos(data)
        task: Task = "count"
        if counter and photos[0].boxes is None:
            raise BadInput(f"The counter learns from boxes or points, and {data.path} has none. Use compact.")
        if counter or (counter is None and photos[0].boxes is not None and not (data.grades or data.classes)):
            labels = data.counting.names
        else:
            found = {photo.label for photo in photos}
            task, labels = choose_labels(found, data.grades, data.classes, data.known_order(photos))
        if not (items := survey(photos, progress)):
            raise BadInput("None of the photos can be read. Copy them again.")
        log.info("%s: %s", task.capitalize(), (", " if task == "classes" else " < ").join(labels))
        copies = list(twin_pairs([item.thumbnail for item in items]))
        for one, other in ([items[row].photo for row in pair] for pair in copies):
            if one.label != other.label:
                log.warning("%s and %s look like one photo, and have two labels.", one.name, other.name)
                break
        gathered = cls(task, labels, items, families(items, copies), data.counting)
        if related := [rows for rows in members(gathered.family) if len(rows) > 1]:
            log.info(
                "%d photos are copies or share a group, and each of their %d families stays in one split.",
                sum(map(len, related)),
                len(related),
            )
        return gathered

    @property
    def has_test(self) -> bool:
        return any(item.photo.split == TEST for item in self.items)

    def _checked(self, sides: Sides) -> Sides:
        if self.task == "count":
            if not any(self.items[row].photo.boxes for row in rows_of(sides, TRAIN)):
                raise BadInput("No photo with an insect is left to train on. Add some.")
            return sides
        counts = Counter(self.items[row].photo.label for row in rows_of(sides, TRAIN))
        if missing := [label for label in self.labels if not counts[label]]:
            raise BadInput(
                f"No photo labelled '{missing[0]}' is left to train on. Add some, or remove the label."
            )
        return sides

    def split(self, recipe: Recipe) -> Sides:
        photos = [item.photo for item in self.items]
        sides = split.assign_splits(photos, self.family, recipe.val_share, recipe.test_share, recipe.seed)
        if unused := rows_of(sides, UNUSED):
            log.warning(
                "Left out %d photos, such as %s, that have a copy or share a group with a held-out photo.",
                len(unused),
                photos[unused[0]].name,
            )
        return self._checked(sides)

    def folds(self, count: int, recipe: Recipe, keep_test: bool = False) -> list[Sides]:
        """`keep_test` leaves out the test split that the recipe would draw, as a declared one always is."""
        photos = [item.photo for item in self.items]
        for row in rows_of(self.split(recipe), TEST) if keep_test else ():
            photos[row] = replace(photos[row], split=TEST)
        splits = split.assign_folds(photos, self.family, count, recipe.val_share, recipe.seed)
        return [self._checked(sides) for sides in splits]

    def framing(
        self, architecture: Architecture, sides: Sides, view: View | None, size: Size | None
    ) -> Framing:
        train = [self.items[row] for row in rows_of(sides, TRAIN)]
        usual, large = photo_sizes([item.size for item in train])
        if self.task == "count":
            if view or size:
                raise BadInput("The counter takes its scale from the boxes. Leave out --view and --size.")
            scale = working_scale([math.sqrt(w * h) for item in train for _, _, w, h in _boxes(item)])
            return CountFraming(
                view="insects", input_size=TILE, photo_size=usual, large_photo_size=large, scale=scale
            )
        view = view or ("area" if self.task == "grades" else "whole")
        size = architecture.input_size(view, usual, size)
        return Framing(view=view, input_size=size, photo_size=usual, large_photo_size=large)

    def unlabelled_for(self, sides: Sides) -> list[Surveyed]:
        return apart_from_held_out(self.unlabelled, self.items, sides)

    def hashes(self, sides: Sides) -> dict[str, list[str]]:
        names = dict.fromkeys(sides)
        return {side: sorted({self.items[row].hash for row in rows_of(sides, side)}) for side in names}

    def examples(self, rows: Sequence[int], framing: Framing, scratch: Path, progress: Progress) -> Examples:
        items = [self.items[row] for row in rows]
        inputs = decoded(items, framing, scratch, progress)
        labels = np.array(label_indices([item.photo for item in items], self.labels))
        if not isinstance(framing, CountFraming):
            return Examples(inputs, labels)
        return Examples(inputs, labels, [_boxes(item)[:, :2] * framing.scale for item in items])
