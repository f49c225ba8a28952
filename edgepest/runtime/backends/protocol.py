"""The seam between edgepest and an inference library."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgepest.core.images import Pixels

Outputs = Mapping[str, NDArray[np.float32]]


class Backend(Protocol):
    def infer(self, images: Pixels) -> Outputs:
        """Map a batch of NHWC RGB images to the graph's named outputs. The caller owns them."""

    def close(self) -> None:
        """Give back its memory. It cannot infer afterwards."""


def join_outputs(parts: Sequence[Outputs]) -> Outputs:
    """The outputs of a batch that was run in pieces."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
