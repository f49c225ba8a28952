"""Opening a model for a command."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from edgepest.cli.progress import progress_bars
from edgepest.core.progress import silent

if TYPE_CHECKING:
    from edgepest.runtime.grader import Grader


def open_grader(model: str | Path, backend: str, precision: str, pictures: float = 1) -> "Grader":
    """A first start on a GPU builds an engine, which can take minutes."""
    import cv2

    from edgepest.runtime.gpu import device
    from edgepest.runtime.grader import Grader

    if pictures > 1:  # the cores have a picture each, so OpenCV's own threads would only be in the way
        cv2.setNumThreads(1)
    with progress_bars() if device.has_nvidia_driver() else nullcontext(silent) as progress:
        return Grader.open(model, backend, precision, progress, pictures)
