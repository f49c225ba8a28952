"""What a graph's activations look like on calibration photos."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from edgepest.core.images import Pixels
from edgepest.export import entropy
from edgepest.export.equalise import equalise, input_gains, streams, token_layers
from edgepest.export.layers import Topology, element_types
from edgepest.export.recipes import CalibrationRecipe
from edgepest.runtime.backends.onnx_runtime import OnnxRuntime
from edgepest.runtime.backends.protocol import Outputs

_FIRST_AXIS = "probe/first_axis"
_HISTOGRAM_SAMPLES = 16_384


@dataclass(frozen=True)
class Ranges:
    peaks: dict[str, NDArray[np.float32]]
    """By layer: each input channel's largest magnitude. The rest is measured after equalising by these."""
    limits: dict[str, NDArray[np.float32]]
    """By tensor: its low and high end."""
    magnitudes: dict[str, NDArray[np.float32]]
    """By tensor, for every float one: the largest that was seen."""
    means: dict[str, NDArray[np.float32]]
    """By layer: the mean of each input channel."""
    positions: dict[str, NDArray[np.float32]]
    """By layer: at how many places of one picture its weights are applied."""

    def save(self, path: Path) -> None:
        arrays = {
            f"{kind}/{name}": value for kind, part in vars(self).items() for name, value in part.items()
        }
        np.savez_compressed(path, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Ranges":
        ranges = cls({}, {}, {}, {}, {})
        with np.load(path, allow_pickle=False) as stored:
            for key in stored:
                kind, _, name = key.partition("/")
                getattr(ranges, kind)[name] = stored[key]
        return ranges


class _Probes:
    """Summaries computed inside the graph, so that memory does not grow with the number of photos."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._base = model
        self._model = onnx.ModelProto()
        self._constant(_FIRST_AXIS, np.zeros(1, np.int64))

    def _constant(self, name: str, values: NDArray[np.generic]) -> str:
        self._model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        return name

    def quantiser_inputs(
        self, topology: Topology, peaks: Mapping[str, NDArray[np.float32]]
    ) -> dict[str, str]:
        """For each tensor that INT8 rounds, the name of what is really rounded."""
        names = {name: name for name in topology.quantised_tensors(topology.layers)}
        for name, gains in input_gains(topology, peaks).items():
            factors = [name, self._constant(f"gains/{name}", gains)]
            names[name] = self.add("Mul", factors, f"evened/{name}", keep=False)
        return names

    def add(self, operator: str, inputs: list[str], name: str, keep: bool = True, **attributes: Any) -> str:
        self._model.graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        if keep:
            self._model.graph.output.append(helper.make_empty_tensor_value_info(name))
        return name

    def run(self, inputs: Iterable[Pixels]) -> Iterator[Outputs]:
        # Protobuf merges messages that are joined end to end, which spares a copy of the weights.
        backend = OnnxRuntime(self._base.SerializeToString() + self._model.SerializeToString())
        return (backend.infer(one[None]) for one in inputs)


def _channel_peaks(topology: Topology, inputs: Iterable[Pixels]) -> dict[str, NDArray[np.float32]]:
    probes, peaks = _Probes(topology.model), {}
    for layer in (layer for stream in streams(topology) for layer in stream.readers):
        magnitudes = probes.add("Abs", [layer.input], f"abs/{layer.name}", keep=False)
        probes.add("GlobalMaxPool", [magnitudes], f"peak/{layer.name}")
        peaks[layer.name] = np.zeros(1, np.float32)
    for layer in token_layers(topology):
        rows = probes.add("Flatten", [layer.input], f"rows/{layer.name}", keep=False, axis=-1)
        magnitudes = probes.add("Abs", [rows], f"abs/{layer.name}", keep=False)
        probes.add("ReduceMax", [magnitudes, _FIRST_AXIS], f"peak/{layer.name}")
        peaks[layer.name] = np.zeros(1, np.float32)
    for seen in probes.run(inputs):
        peaks = {name: np.maximum(peak, seen[f"peak/{name}"].ravel()) for name, peak in peaks.items()}
    return peaks


def _entropy_limits(
    topology: Topology,
    peaks: Mapping[str, NDArray[np.float32]],
    extremes: dict[str, NDArray[np.float32]],
    inputs: Iterable[Pixels],
) -> dict[str, NDArray[np.float32]]:
    probes, tops = (
        _Probes(topology.model),
        {name: float(np.abs(ends).max()) for name, ends in extremes.items()},
    )
    for name, probed in probes.quantiser_inputs(topology, peaks).items():
        probes.add("Abs", [probed], f"abs/{name}")
    counts = {name: np.zeros(entropy.BINS) for name in extremes}
    for seen in probes.run(inputs):
        for name, top in tops.items():
            values = seen[f"abs/{name}"].ravel()
            values = values[:: values.size // _HISTOGRAM_SAMPLES | 1]  # an odd step, to fall on every column
            # Zero is exact on any grid, and after a ReLU it would swamp the rest.
            bins = (values[values > 0] * (entropy.BINS / (top or 1))).astype(int).clip(max=entropy.BINS - 1)
            counts[name] += np.bincount(bins, minlength=entropy.BINS)
    clips = {name: top * entropy.best_share(counts[name]) for name, top in tops.items()}
    return {name: ends.clip(-clips[name], clips[name]) for name, ends in extremes.items()}


def measure(graph: Path, inputs: Callable[[], Iterable[Pixels]], recipe: CalibrationRecipe) -> Ranges:
    """Go through the inputs to equalise channels, again to measure the result, and once more for entropy.

    The percentile is of a tensor's extremes in each photo. A percentile over single values would clip the
    few that matter, since insects cover little of a leaf.
    """
    topology = Topology(onnx.load(graph))
    peaks = _channel_peaks(topology, inputs())
    equalise(topology, peaks)
    probes, types = _Probes(topology.model), element_types(topology.model)
    results = (name for node in topology.model.graph.node for name in node.output)
    floats = [name for name in results if types.get(name) == onnx.TensorProto.FLOAT]
    rounded = probes.quantiser_inputs(topology, peaks)
    floats = list(dict.fromkeys([*floats, *rounded.values()]))
    for name in floats:
        probes.add("ReduceMin", [name], f"low/{name}", keepdims=0)
        probes.add("ReduceMax", [name], f"high/{name}", keepdims=0)
    for layer in topology.layers:
        probes.add("Size", [layer.node.output[0]], f"size/{layer.name}")
        if layer.node.op_type == "Conv":
            probes.add("GlobalAveragePool", [layer.input], f"mean/{layer.name}")
        else:
            rows = probes.add("Flatten", [layer.input], f"rows/{layer.name}", keep=False, axis=-1)
            probes.add("ReduceMean", [rows, _FIRST_AXIS], f"mean/{layer.name}")
    photos = []
    sums = {layer.name: np.zeros(1, np.float32) for layer in topology.layers}
    for seen in probes.run(inputs()):
        photos.append(np.array([(seen[f"low/{name}"], seen[f"high/{name}"]) for name in floats]))
        sums = {name: total + seen[f"mean/{name}"].ravel() for name, total in sums.items()}
    ends = dict(zip(floats, np.stack(photos, axis=-1), strict=True))  # by tensor: low and high, by photo
    percentile = recipe.percentile if recipe.method == "percentile" else 100
    limits = {
        name: np.array([np.percentile(low, 100 - percentile), np.percentile(high, percentile)], np.float32)
        for name, probed in rounded.items()
        for low, high in [ends[probed]]
    }
    return Ranges(
        peaks=peaks,
        limits=_entropy_limits(topology, peaks, limits, inputs()) if recipe.method == "entropy" else limits,
        magnitudes={name: np.abs(values).max() for name, values in ends.items()},
        means={name: total / np.float32(len(photos)) for name, total in sums.items()},
        positions={
            layer.name: seen[f"size/{layer.name}"] / layer.weight.dims[layer.output_axis]
            for layer in topology.layers
        },
    )
