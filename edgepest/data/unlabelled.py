"""Photos with no labels, for a model to label itself."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.core.progress import Progress
from edgepest.data.families import families
from edgepest.data.photos import TEST, TRAIN
from edgepest.data.read import read_frames
from edgepest.data.split import Sides
from edgepest.data.survey import Surveyed, survey
from edgepest.data.twins import twin_pairs

log = logging.getLogger(__name__)


def read_unlabelled(
    folder: Path, most: int, progress: Progress, group_by: str | None = None
) -> list[Surveyed]:
    """A sample, in no order, and with none from a test split."""
    if not (frames := [frame for frame in read_frames(folder, group_by) if frame.split != TEST]):
        raise BadInput(f"{folder} holds no photos outside a test split. Check --unlabelled.")
    return survey(random.Random(0).sample(frames, min(most, len(frames))), progress)


def apart_from_held_out(
    unlabelled: Sequence[Surveyed], labelled: Sequence[Surveyed], sides: Sides
) -> list[Surveyed]:
    if not unlabelled:
        return []
    items = [*labelled, *unlabelled]
    family = families(items, twin_pairs([item.thumbnail for item in items]))
    held = {family[row] for row, side in enumerate(sides) if side != TRAIN}
    usable = [item for item, own in zip(unlabelled, family[len(labelled) :], strict=True) if own not in held]
    if dropped := len(unlabelled) - len(usable):
        log.info("Left out %d unlabelled photos that are related to held-out ones.", dropped)
    return usable
