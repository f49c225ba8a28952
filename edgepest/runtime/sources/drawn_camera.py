"""The demo's camera: a drawn leaf on which one colony grows."""

import time

import numpy as np

from edgepest.core.images import Size
from edgepest.data import drawn
from edgepest.runtime.sources.cameras import Camera, Watching
from edgepest.runtime.sources.frames import Frame, Frames

_SIZE = Size(3 * drawn.TILE.width, 2 * drawn.TILE.height)
_MOST_FRAMES_A_SECOND = 4
_STAGES = (0, 0.2, 0.22, 0.45, 0.7, 1.0), (0, 0, 1, 5, 20, 55)  # share of the time, aphids


def drawn_camera(seconds: float) -> Camera:
    """It goes from no aphids to a severe colony in `seconds`, and then ends."""
    steps = max(8, round(seconds * _MOST_FRAMES_A_SECOND))

    def frames(watching: Watching) -> Frames:
        rng = np.random.default_rng(1)
        leaf, began = drawn.draw_leaf(rng, _SIZE), time.monotonic()
        for step in range(steps):
            if watching.stop.wait(max(0.0, began + seconds * step / steps - time.monotonic())):
                return
            picture = leaf.copy()
            patch = picture[: drawn.TILE.height, drawn.TILE.width : 2 * drawn.TILE.width]
            drawn.draw_colony(patch, np.random.default_rng(2), round(np.interp(step / (steps - 1), *_STAGES)))
            yield Frame(drawn.with_noise(picture, rng))

    return Camera("demo", "live", seconds / steps, frames)
