"""Measure the reference check on correct back ends and on deliberately broken graphs.

    PYTHONPATH=tests python benchmarks/self_check.py MODEL... > benchmarks/results/self-check.jsonl

Each MODEL is an exported model directory. It is checked with its own reference inputs, which are training
images, and with a pack's synthetic ones.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from broken_graphs import COMMON_FAULTS, COUNTER_FAULTS, start_broken_graph

from edgepest.core.folder import ModelFolder
from edgepest.export.emulation import emulate
from edgepest.runtime.backends.comparison import describe_excess_error
from edgepest.runtime.backends.protocol import Backend
from edgepest.runtime.backends.variants import EMULATION, GRAPHS_FOR, PRECISION_OF, Variant, runnable
from edgepest.runtime.backends.verification import ReferenceCheck
from edgepest.workflows.pack import pack

GPU_GRAPHS = ("fp16", "int8-tensorrt")


def measure_backend(model: ModelFolder, variant: Variant, backend: Backend) -> dict[str, object]:
    with closing(backend):
        errors, _ = ReferenceCheck.load(model, variant).measure(backend, variant)
    return {
        **asdict(variant),
        "device": variant.device_name(),
        **{name: round(error, 5) for name, error in asdict(errors).items()},
        "refused": describe_excess_error(errors, variant.precision) is not None,
    }


def measure_model(model: ModelFolder) -> Iterator[dict[str, object]]:
    for role in filter(model.has, PRECISION_OF):
        graph = model.file(role)
        for variant in runnable(role):
            yield {"fault": None, **measure_backend(model, variant, variant.start(graph))}
        if role not in GPU_GRAPHS:
            continue
        variant = Variant(EMULATION, PRECISION_OF[role], role)
        yield {"fault": None, **measure_backend(model, variant, emulate(graph))}
        inputs = ReferenceCheck.load(model, variant).inputs
        for fault in COUNTER_FAULTS if model.manifest.task == "count" else COMMON_FAULTS:
            backend = start_broken_graph(graph, fault, inputs)
            yield {"fault": fault.__name__, **measure_backend(model, variant, backend)}


def main() -> None:
    for path in sys.argv[1:]:
        model = ModelFolder.open(path)
        rows = [{"inputs": "training", **row} for row in measure_model(model)]
        for target in GRAPHS_FOR:
            with tempfile.TemporaryDirectory() as directory:
                packed = pack(model, target, [], Path(directory, "pack"), overwrite=False)
                rows += [{"inputs": "synthetic", **row} for row in measure_model(packed)]
        for row in rows:
            print(json.dumps({"model": model.path.name, **row}), flush=True)


if __name__ == "__main__":
    main()
