"""Choose a calibration set and record the activations' ranges on it."""

import itertools
import logging
import random
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgepest.core import images
from edgepest.core.errors import BadInput
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Pixels
from edgepest.core.labels import folded
from edgepest.core.manifest import Calibration
from edgepest.core.parallel import read_ahead
from edgepest.core.progress import Progress, tracked
from edgepest.data.survey import Surveyed
from edgepest.export import pools, ranges
from edgepest.export.recipes import CalibrationRecipe
from edgepest.runtime.backends.variants import FP32_GRAPH
from edgepest.runtime.prepared import Prepared

log = logging.getLogger(__name__)

_FRAMES_A_PLACE = 8


def open_trained(model: Path) -> ModelFolder:
    folder = ModelFolder.open(model)
    if folder.manifest.purpose == "timing" or not folder.has("weights"):
        raise BadInput(f"{model} has no trained weights. Give the full folder that `edgepest train` wrote.")
    return folder


def inputs_of(folder: ModelFolder, photos: Sequence[Surveyed]) -> Iterator[Pixels]:
    """A labelled photo goes in whole. Any other, or a counter's, gives a tile, the same each time."""
    framing, labels = folder.manifest.framing, {folded(label) for label in folder.manifest.labels}

    def one(item: Surveyed) -> Pixels:
        data = images.read_bytes(item.photo.path)
        if folded(item.photo.label) in labels and folder.manifest.task != "count":
            return framing.whole_input(data)
        return framing.fit(random.Random(item.hash).choice(framing.tiles(framing.decode(data))))

    return read_ahead(one, photos)


def _gradable(folder: ModelFolder, photos: Sequence[Surveyed], recipe: CalibrationRecipe) -> list[Surveyed]:
    """A site's frames include the night's, which the model will never be shown. Only a sample is checked."""
    framing, limits = folder.manifest.framing, folder.manifest.frame_limits

    def is_sound(item: Surveyed) -> bool:
        return not Prepared.of(framing.decode(images.read_bytes(item.photo.path)), framing).fault(limits)

    frames = [item for item in photos if not item.photo.label]
    frames = random.Random(recipe.seed).sample(frames, min(len(frames), _FRAMES_A_PLACE * recipe.images))
    sound = itertools.compress(frames, read_ahead(is_sound, frames))
    return [*(item for item in photos if item.photo.label), *sound]


def calibrate(
    folder: ModelFolder, photos: Sequence[Surveyed], recipe: CalibrationRecipe, progress: Progress
) -> list[Surveyed]:
    chosen = pools.calibration_photos(
        folder.manifest, _gradable(folder, photos, recipe), recipe.images, recipe.seed
    )

    def inputs() -> Iterator[Pixels]:
        return tracked(inputs_of(folder, chosen), len(chosen), "Calibrating", progress)

    measured = ranges.measure(folder.file(FP32_GRAPH), inputs, recipe)
    record = Calibration(
        photos=[item.hash for item in chosen], **recipe.model_dump(include={"seed", "method", "percentile"})
    )
    with folder.scratch() as scratch:
        measured.save(scratch / "ranges.npz")
        folder.update(add={"calibration": scratch / "ranges.npz"}, calibration=record)
    log.info("Calibrated on %d photos.", len(chosen))
    return chosen


def copy_set(chosen: Sequence[Surveyed], out: Path) -> None:
    """Copy the photos under the hashes that the manifest knows them by."""
    for item in chosen:
        shutil.copyfile(item.photo.path, out / f"{item.hash}{item.photo.path.suffix.lower()}")
