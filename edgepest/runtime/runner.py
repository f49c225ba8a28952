"""A back end that threads take turns on, or share by lanes."""

import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from edgepest.core.errors import BadInput
from edgepest.core.images import Pixels
from edgepest.core.manifest import Manifest
from edgepest.runtime.backends.protocol import Backend, Outputs, join_outputs


@dataclass(frozen=True)
class Run:
    outputs: Outputs
    """Each with a row for each tile."""
    resize_s: float
    inference_s: float


class Runner:
    def __init__(self, manifest: Manifest, backend: Backend, lanes: int = 1) -> None:
        self.answered_at_s = 0.0
        """When the back end last finished a batch, which tells a long frame from a hang."""
        self._framing, self._most, self._backend = manifest.framing, manifest.max_batch, backend
        self._lanes, self._turn, self._closed = lanes, threading.Semaphore(lanes), False
        self._closing = threading.Lock()

    def run(self, tiles: list[Pixels]) -> Run:
        values, resize_s, inference_s = [], 0.0, 0.0
        for start in range(0, len(tiles), self._most):
            began = time.perf_counter()
            batch = np.stack([self._framing.fit(tile) for tile in tiles[start : start + self._most]])
            resize_s += time.perf_counter() - began
            with self._turn:
                if self._closed:
                    raise BadInput("This model has been closed. Load it again.")
                began = time.perf_counter()
                values.append(self._backend.infer(batch))
                inference_s += time.perf_counter() - began
            self.answered_at_s = time.monotonic()
        return Run(join_outputs(values), resize_s, inference_s)

    def close(self) -> None:
        with self._closing, ExitStack() as turns:
            for _ in range(self._lanes):
                turns.enter_context(self._turn)
            self._backend.close()
            self._closed = True
