"""Reference inputs with their expected outputs, so that any machine can check a back end for itself.

The file's arrays are `jpegs` and `ends` (the inputs), `scores` (for any graph), and optionally
`OUTPUT-SHA256` for each output of the graph with that hash.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgepest.core import images
from edgepest.core.images import Pixels

ROLE = "reference"
COUNT = 32
Scores = NDArray[np.float32]
GraphOutputs = Mapping[str, NDArray[np.float32]]


def encode_inputs(inputs: Iterable[Pixels]) -> list[bytes]:
    """Encode RGB inputs as JPEG, a tenth of the size. Expected outputs are for the decoded JPEGs."""
    return [images.encode_jpeg(images.swap_channels(image)) for image in inputs]


def decode_inputs(jpegs: Iterable[bytes]) -> Pixels:
    return np.stack([images.swap_channels(images.decode(jpeg)) for jpeg in jpegs])


def write(
    path: Path, jpegs: Sequence[bytes], scores: Scores, outputs_by_sha256: Mapping[str, GraphOutputs]
) -> None:
    arrays = {
        "jpegs": np.frombuffer(b"".join(jpegs), np.uint8),
        "ends": np.cumsum([len(jpeg) for jpeg in jpegs]),
        "scores": scores,
    }
    for sha256, outputs in outputs_by_sha256.items():
        arrays |= {f"{name}-{sha256}": values for name, values in outputs.items()}
    np.savez_compressed(path, **arrays)  # type: ignore[arg-type]


def read(path: Path) -> tuple[Pixels, Scores]:
    with np.load(path, allow_pickle=False) as stored:
        jpegs = np.split(stored["jpegs"], stored["ends"][:-1])
        return decode_inputs(jpeg.tobytes() for jpeg in jpegs), stored["scores"]


def read_graph_outputs(path: Path, graph_sha256: str) -> GraphOutputs:
    """Return the expected outputs of one graph, which are empty if the file has none."""
    suffix = f"-{graph_sha256}"
    with np.load(path, allow_pickle=False) as stored:
        return {key.removesuffix(suffix): stored[key] for key in stored.files if key.endswith(suffix)}
