"""What the comparison runs on. Each job runs in the environment of the library that it uses."""

import subprocess
import sys
from pathlib import Path

import numpy as np

PHOTOS, FRAMES = 60, 8


def inputs(work, data):
    """No photo here is 12 MP, so they are enlarged. A sensor's noise then doubles the decoder's work."""
    import cv2

    from edgepest.core import images
    from edgepest.core.listing import files_under
    from edgepest.runtime.sources.video import video_frames

    paths = files_under(Path(data, "rice-pests"), images.PHOTO_SUFFIXES)
    photos = sorted((images.decode(path.read_bytes()) for path in paths), key=len)[-PHOTOS:]
    noise = np.random.default_rng(0).normal(0, 3, (3000, 4000, 1)).round().astype(np.int16)
    for number, photo in enumerate(photos):
        large = cv2.resize(photo, (4000, 3000), interpolation=cv2.INTER_CUBIC)
        for name, picture in (("smooth", large), ("noisy", (large + noise).clip(0, 255).astype(np.uint8))):
            (work / name).mkdir(exist_ok=True)
            (work / name / f"{number}.jpg").write_bytes(images.encode_jpeg(picture, 92))
    np.save(work / "subjects.npy", [images.resize(one, images.Size(1920, 1080)) for one in photos[:FRAMES]])
    source = ["ffmpeg", "-v", "error", "-y", "-stream_loop", "5", "-i", f"{data}/aphid-video/aphids.mp4"]
    encoding = ["-an", "-vf", "scale=1920:1080", "-c:v", "libx264", "-preset", "veryfast", "-b:v", "4M"]
    subprocess.run([*source, *encoding, work / "long.mp4"], check=True)
    subprocess.run([*source, *encoding, "-frames:v", "60", work / "short.mp4"], check=True)
    still = ["ffmpeg", "-v", "error", "-y", "-loop", "1", "-i", work / "smooth/0.jpg", "-frames:v", "600"]
    camera = ["-vf", "scale=1920:1080,format=yuv420p,loop=-1:1,noise=c0s=3:c0f=t", "-g", "50", "-bf", "0"]
    subprocess.run([*still, *encoding[3:-1], "2M", *camera, work / "still.mp4"], check=True)
    np.save(work / "leaves.npy", [frame.picture for frame in video_frames(work / "short.mp4", 0.25)])


def plain_graph(work, model):
    """As a tutorial would export it: floats in, logits out, and a batch of one."""
    import torch

    from edgepest.core import reference
    from edgepest.core.folder import ModelFolder
    from edgepest.models.catalogue import load_network

    folder = ModelFolder.open(model)
    network, name = load_network(folder), folder.manifest.architecture
    network.forward = network.logits
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(network, example, work / f"{name}.onnx", input_names=["pixels"], external_data=False)
    np.save(work / f"{name}.npy", reference.read(folder.file("reference"))[0])


def quantised(work, name):
    """In both of NNCF's modes, with no accuracy check."""
    import nncf
    import openvino

    pixels = np.load(work / f"{name}.npy").transpose(0, 3, 1, 2)[:8, None].astype(np.float32)
    for mode, kind in (("default", None), ("transformer", nncf.ModelType.TRANSFORMER)):
        model = openvino.Core().read_model(work / f"{name}.onnx")
        model = nncf.quantize(model, nncf.Dataset(list(pixels)), subset_size=len(pixels), model_type=kind)
        openvino.save_model(model, work / f"{name}-{mode}.xml", compress_to_fp16=False)


def yolo(work):
    """Its smallest classifier, with five classes and random weights, in each CPU format."""
    from ultralytics import YOLO
    from ultralytics.nn.tasks import ClassificationModel

    model = YOLO("yolov8n-cls.yaml")
    ClassificationModel.reshape_outputs(model.model, 5)
    model.model.names = {number: str(number) for number in range(5)}
    model.save(work / "yolo.pt")
    for kind in ("onnx", "openvino"):
        YOLO(work / "yolo.pt").export(format=kind, imgsz=224)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
