"""Pest models on field cameras: `edgepest.load(MODEL).grade(image)`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from edgepest.core.errors import EdgepestError

if TYPE_CHECKING:
    from edgepest.runtime.grader import Grader

__version__ = "0.1.0"
__all__ = ["EdgepestError", "load"]


def load(model: str | os.PathLike[str], backend: str = "auto", precision: str = "auto") -> Grader:
    """Open a model folder on the named back end, or on the fastest one that passed its gate."""
    from edgepest.runtime.grader import Grader  # here, so that `edgepest --help` loads no OpenCV

    return Grader.open(model, backend, precision)
