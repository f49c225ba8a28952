"""One side of a comparison, in an environment that has only its own library.

`KIND MODEL INPUTS` loads a model, and times it for as many seconds as each line of standard input says.
`predict MODEL SOURCE` is Ultralytics on files, with a line for each result.
"""

import itertools
import json
import os
import sys
import time

import numpy as np


def ultralytics(model):
    from ultralytics import YOLO

    network = YOLO(model, task="classify")
    return lambda picture: network(picture, imgsz=224, verbose=False), "frame"


def onnxruntime(model):
    from onnxruntime import InferenceSession

    session = InferenceSession(model)
    return lambda pixels: session.run(None, {"pixels": pixels}), "floats"


def openvino(model):
    from openvino import Core

    request = Core().compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    return lambda pixels: request.infer(pixels, share_inputs=True, share_outputs=True), "floats"


def eager(model):
    import torch

    from edgepest.core.folder import ModelFolder
    from edgepest.models.catalogue import load_network

    logits = torch.inference_mode()(load_network(ModelFolder.open(model)).logits)
    return lambda pixels: logits(torch.from_numpy(pixels)), "floats"


def reading(model):
    import edgepest

    grader = edgepest.load(model)

    def graded(picture):
        assert grader.grade(picture).label  # a refused frame would skip work

    return graded, "frame"


def model_only(model):
    from edgepest.core.folder import ModelFolder
    from edgepest.core.progress import silent
    from edgepest.runtime.backends import selection

    backend = selection.start(ModelFolder.open(model), "auto", "auto", silent)[1]
    return lambda image: backend.infer(image[None]), "frame"


def serve(kind, model, path, out):
    (call, form), inputs = globals()[kind](model), np.load(path)
    if form == "floats":
        inputs = np.ascontiguousarray(inputs.transpose(0, 3, 1, 2)[:, None], np.float32)
    stream = itertools.cycle(inputs)
    for line in sys.stdin:
        call(next(stream))
        samples, end = [], time.perf_counter() + float(line)
        while (began := time.perf_counter()) < end:
            call(next(stream))
            samples.append(1000 * (time.perf_counter() - began))
        print(json.dumps(samples), file=out, flush=True)


def predict(model, source, out):
    from ultralytics import YOLO

    for result in YOLO(model, task="classify")(source, imgsz=224, stream=True, verbose=False):
        print(json.dumps({"label": result.probs.top1}), file=out, flush=True)


if __name__ == "__main__":
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print too
    predict(*sys.argv[2:], results) if sys.argv[1] == "predict" else serve(*sys.argv[1:], results)
