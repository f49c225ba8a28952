"""Model inputs with their labels."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgepest.core.images import Pixels
from edgepest.models.network import as_pixels

Points = NDArray[np.float64]
"""A row of x and y for each insect, in a picture's pixels."""


@dataclass(frozen=True)
class Examples:
    inputs: Sequence[Pixels]
    """RGB, all of one size unless they are a counter's. They may be views of a mapped file."""
    labels: NDArray[np.int64]
    points: Sequence[Points] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, more: "Examples") -> "Examples":
        return Examples([*self.inputs, *more.inputs], np.concatenate([self.labels, more.labels]))

    def take(self, rows: Iterable[int]) -> "Examples":
        chosen = list(rows)
        return Examples([self.inputs[row] for row in chosen], self.labels[chosen])

    def pixels(self, device: torch.device) -> Tensor:
        return as_pixels(torch.from_numpy(np.stack(self.inputs)).to(device))

    def batches(self, size: int, device: torch.device) -> Iterator[Tensor]:
        for start in range(0, len(self), size):
            yield self.take(range(start, min(start + size, len(self)))).pixels(device)


@dataclass(frozen=True)
class Lessons:
    """Model inputs with a teacher's probabilities."""

    inputs: Sequence[Pixels]
    targets: NDArray[np.float32]


def mapped(pictures: Iterable[Pixels], scratch: Path) -> list[Pixels]:
    """As views of a mapped file, so that epochs wait for no decoding and memory sets no limit."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as file:
        places = []
        for picture in pictures:
            places.append((file.tell(), picture.shape))
            file.write(picture.tobytes())
        file.flush()
        content = np.memmap(file, np.uint8, "r") if places else None
    return [np.ndarray(shape, np.uint8, content, offset) for offset, shape in places]
