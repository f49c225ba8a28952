"""From a picture to a reading."""

import copy
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgepest.core import images
from edgepest.core.count_framing import CountFraming
from edgepest.core.counting import checked_limits, parsed_unit
from edgepest.core.errors import BadInput, Unreadable
from edgepest.core.familiarity import Familiarity
from edgepest.core.folder import ModelFolder
from edgepest.core.images import Pixels
from edgepest.core.listing import printable
from edgepest.core.manifest import DENSITY, EMBEDDING, SCORES, Manifest
from edgepest.core.parallel import worker_count
from edgepest.core.progress import Progress, silent
from edgepest.core.reading import Reading, Status
from edgepest.runtime import answers, detail
from edgepest.runtime.backends import selection
from edgepest.runtime.backends.protocol import Backend
from edgepest.runtime.confidence import UNFAMILIAR, Likeness
from edgepest.runtime.prepared import Prepared
from edgepest.runtime.runner import Runner

log = logging.getLogger(__name__)

DEMO_NOTICE = "The demo model was trained on drawn leaves. Do not trust its grades on real photos."


def _checked(picture: object) -> Pixels:
    if not isinstance(picture, np.ndarray):
        raise BadInput(f"Give a path or a NumPy array to grade, not {type(picture).__name__}.")
    if picture.dtype == np.uint8 and picture.size:
        if picture.ndim == 2:
            return np.dstack([picture] * 3)
        if picture.ndim == 3 and picture.shape[2] in (3, 4):
            return picture[..., :3]
    raise BadInput(f"Give a uint8 BGR array of height × width × 3, not {picture.dtype} {picture.shape}.")


class Grader:
    """A model on a back end. Threads may share one."""

    def __init__(
        self,
        manifest: Manifest,
        running: Backend,
        backend: str,
        precision: str,
        known: Familiarity | None = None,
        lanes: int = 1,
    ) -> None:
        self.manifest = manifest
        self.backend = backend
        self.precision = precision
        self.runner = Runner(manifest, running, lanes)
        self._known = known

    @classmethod
    def open(
        cls,
        model: str | os.PathLike[str],
        backend: str = "auto",
        precision: str = "auto",
        progress: Progress = silent,
        pictures: float = 1,
    ) -> "Grader":
        """With several `pictures` waiting, a share of the cores for each gets through them sooner."""
        folder = ModelFolder.open(model)
        if folder.manifest.purpose == "timing":
            raise BadInput(
                f"{folder.path} has random weights and is only for `edgepest bench`. "
                "Grade with a model from `edgepest train`."
            )
        if folder.manifest.purpose == "demo":
            log.warning(DEMO_NOTICE)
        known, lanes = folder.familiarity(), int(min(pictures, worker_count()))
        variant, running = selection.start(folder, backend, precision, progress, lanes)
        lanes = 1 if variant.on_gpu else lanes
        return cls(folder.manifest, running, variant.backend, variant.precision, known, lanes)

    def close(self) -> None:
        """Give back the back end's memory now, rather than when the grader is collected."""
        self.runner.close()

    def with_limits(self, limits: Sequence[int] | None = None, unit: str | None = None) -> "Grader":
        """The same counter on the same back end, grading by other limits or for another area."""
        if limits is None and unit is None:
            return self
        if self.manifest.task != "count":
            raise BadInput(f"{self.manifest.model_id} does not count, so its limits and unit cannot change.")
        counting, other = self.manifest.counting, copy.copy(self)
        counting = counting.model_copy(
            update={
                "limits": counting.limits if limits is None else checked_limits(limits),
                "unit": counting.unit if unit is None else parsed_unit(unit),
            }
        )
        other.manifest = self.manifest.model_copy(update={"counting": counting, "labels": counting.names})
        return other

    def with_any_picture(self, allowed: bool = True) -> "Grader":
        """The same model on the same back end, grading pictures however unlike its photos they are."""
        other = copy.copy(self)
        other._known = None if allowed else self._known
        return other

    def grade(self, image: str | os.PathLike[str] | Pixels, source: str | None = None) -> Reading:
        """Grade a photo file or a BGR array. One that cannot be graded gives a reading with no label."""
        if isinstance(image, str | os.PathLike):
            return self.grade_decoded(self.decode(Path(image)), source or os.fspath(image))
        return self.grade_decoded(_checked(image), source or "array")

    def decode(self, path: Path) -> Pixels | Unreadable:
        """The first half of `grade`."""
        try:
            return self.manifest.framing.decode(images.read_bytes(path))
        except Unreadable as error:
            return error

    def grade_decoded(self, picture: Pixels | Unreadable, source: str, scale: float = 1) -> Reading:
        """`scale` brings the picture to that of the training photos."""
        if isinstance(picture, Unreadable):
            return self.no_label(source, picture.status, str(picture))
        began, framing = time.perf_counter(), self.manifest.framing
        seen = Prepared.of(picture, framing, scale)
        taken, picture, reduced, checking = picture, seen.scaled, seen.reduced, time.perf_counter()
        if fault := seen.fault(self.manifest.frame_limits):
            return self.no_label(source, *fault)
        loss, check_s = self.loss_in(seen), time.perf_counter() - checking
        if self._known and framing.is_sliver(images.size_of(picture)):
            return self.no_label(source, "unfamiliar", "the picture is a sliver beside the training photos")
        if isinstance(framing, CountFraming):
            run = self.runner.run(framing.cut(reduced))
        else:
            run = self.runner.run(framing.tiles(picture) if seen.wide else [reduced])
        if not all(np.isfinite(values).all() for values in run.outputs.values()):
            return self.no_label(source, "invalid_output", "the model's scores are not numbers")
        if (likeness := Likeness.of(run.outputs[EMBEDDING], self._known)).refused:
            return self.no_label(source, "unfamiliar", UNFAMILIAR)
        sizes = images.size_of(picture), images.size_of(taken)
        if isinstance(framing, CountFraming):
            pooled, disagree, marks = answers.counted(
                self.manifest, run.outputs[DENSITY], likeness, images.size_of(reduced), *sizes
            )
        else:
            pooled, disagree, marks = answers.classified(
                self.manifest, run.outputs[SCORES], likeness, sizes[0]
            )
        reason = likeness.doubt(max(pooled), disagree, loss)
        probabilities = {label: round(p, 6) for label, p in zip(self.manifest.labels, pooled, strict=True)}
        label = self.manifest.labels[pooled.index(max(pooled))]
        return self._reading(
            source=source,
            status="uncertain" if reason else "ok",
            reason=reason,
            label=label,
            confidence=probabilities[label],
            probabilities=probabilities,
            **marks,
            tiles=len(run.outputs[SCORES]),
            check_ms=round(1000 * check_s, 3),
            resize_ms=round(1000 * (run.resize_s + checking - began), 3),
            inference_ms=round(1000 * run.inference_s, 3),
            latency_ms=round(1000 * (time.perf_counter() - began), 3),
        )

    def loss_in(self, seen: Prepared) -> str | None:
        """Why small insects may be missed."""
        needs_detail = self._known and self.manifest.framing.view != "whole"
        return detail.loss_in(seen.checked, self.manifest.detail_limits) if needs_detail else None

    def no_label(self, source: str, status: Status, reason: str) -> Reading:
        return self._reading(source=source, status=status, reason=reason)

    def _reading(self, source: str, **fields: Any) -> Reading:
        return Reading(
            source=printable(source),
            backend=self.backend,
            precision=self.precision,
            model=self.manifest.model_id,
            **fields,
        )
