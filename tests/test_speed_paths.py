"""Each faster way gives the answer of the plain one."""

import itertools
import os
import shutil

import av
import cv2
import numpy as np
import onnx
import pytest
import torch
from support import edgepest, leaf, mosaic, write_leaf, write_video

import edgepest as package
from edgepest.core import disk, images, reference
from edgepest.core.folder import ModelFolder
from edgepest.core.framing import Framing
from edgepest.core.images import Size
from edgepest.export import ranges
from edgepest.export.equalise import token_layers
from edgepest.export.graphs import make_graph
from edgepest.export.layers import Topology
from edgepest.export.recipes import CalibrationRecipe
from edgepest.export.streamline import streamlined
from edgepest.models.catalogue import PAPER_INPUT, Architecture
from edgepest.runtime.backends import open_vino
from edgepest.runtime.backends.onnx_runtime import OnnxRuntime
from edgepest.runtime.sources.conversion import convert_frame
from edgepest.runtime.sources.video import video_frames


@pytest.mark.parametrize("name", ["aphid-cnn-swin", "hypest-net"])
def test_a_streamlined_network_computes_the_same(name):
    torch.manual_seed(0)
    network, inputs = Architecture.named(name).build(4).eval(), np.stack([leaf("severe"), leaf()])
    for key, values in network.state_dict().items():  # as built, norms and position biases do nothing
        if ("norm" in key and key.endswith(("weight", "bias"))) or "bias_table" in key:
            values += torch.randn_like(values) * (2 if "table" in key else 0.3)
    torch.optim.swa_utils.update_bn([torch.from_numpy(inputs)], network)
    expected = network.eval().answers(inputs)[1]
    assert streamlined(network, PAPER_INPUT).answers(inputs)[1] == pytest.approx(expected, abs=2e-3)


def test_a_float_layer_can_share_its_input_with_quantised_ones(prepared):
    folder = ModelFolder.open(prepared / "hypest-net")
    graph, inputs = folder.file("fp32"), reference.read(folder.file("reference"))[0][::4]
    measured = ranges.measure(graph, lambda: inputs, CalibrationRecipe(method="minmax"))
    topology = Topology(onnx.load(graph))
    exact = OnnxRuntime(graph).infer(inputs)["embedding"]
    for quantised in token_layers(topology)[:3]:  # the first queries, keys and values
        kept = {layer.name for layer in topology.layers} - {quantised.name}
        model, _ = make_graph("int8-cpu", topology.model, measured, kept)
        (shared,) = (node for node in model.graph.node if node.name == quantised.name)
        readers = [node.name for node in model.graph.node if shared.input[0] in node.input]
        assert readers == [quantised.name]
        assert OnnxRuntime(model.SerializeToString()).infer(inputs)["embedding"] == pytest.approx(
            exact, abs=0.02
        )


@pytest.mark.parametrize("size", [(1920, 1080), (900, 620), (2560, 1440), (3840, 2160)])
def test_the_quick_resize_is_an_average(size):
    frame = mosaic([leaf("severe", seed) for seed in range(5)], size)
    exact = cv2.resize(frame, (320, 320), interpolation=cv2.INTER_AREA)
    ours, sampled = (
        np.abs(small.astype(int) - exact).mean()
        for small in (images.resize(frame, Size(320, 320)), cv2.resize(frame, (320, 320)))
    )
    assert ours < min(1.5, sampled / 2)  # halving first moves the edges of what is averaged


@pytest.mark.parametrize("layout", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("size", [(1920, 1080), (1366, 770)])
def test_a_frame_that_is_halved_before_conversion_keeps_its_colours(layout, size):
    frame = av.VideoFrame.from_ndarray(mosaic([leaf("severe")], size), format="bgr24").reformat(format=layout)
    frame.colorspace = 1  # BT.709, as most HD cameras have
    small, full = convert_frame(frame, 1, 320), convert_frame(frame)
    assert len(small) == pytest.approx(size[1] / 2, abs=1)
    expected = images.halved(full)[: len(small), : small.shape[1]]
    assert np.abs(small.astype(int) - expected).mean() < 2
    assert np.abs(small.mean((0, 1)) - expected.mean((0, 1))).max() < 0.6


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_side_by_side_grading_keeps_the_order_and_each_answer(exported, tmp_path, backend):
    grades = ["healthy", "severe", "mild", "moderate"] * 6
    photos = [write_leaf(tmp_path / f"{seed}.jpg", grade, seed) for seed, grade in enumerate(grades)]
    video = write_video(tmp_path / "a.mp4", [leaf("healthy"), leaf("severe")] * 6)
    way = ("--backend", backend, "--precision", "fp32", "--any-picture", "--json")
    rows = edgepest("grade", exported, *photos, video, *way).rows
    alone = package.load(exported, backend, "fp32").with_any_picture()
    for row, photo in zip(rows, photos, strict=False):
        assert row["source"] == str(photo)
        assert row["probabilities"] == pytest.approx(alone.grade(photo).probabilities, abs=1e-4)
    expected = [alone.grade(frame.picture).label for frame in video_frames(video)]
    assert [row["label"] for row in rows[len(photos) :]] == expected and expected[0] != expected[1]


def test_a_compiled_model_is_kept_and_a_damaged_one_is_not_used(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiled, compile_ = [], open_vino._compile
    monkeypatch.setattr(open_vino, "_compile", lambda *how: compiled.append(how) or compile_(*how))

    def answer(precision="int8"):
        return package.load(exported, "openvino", precision).grade(leaf()).probabilities

    expected = answer()
    assert (answer(), len(compiled)) == (expected, 1)
    (kept,) = disk.cache_folder("compiled").iterdir()
    data = kept.read_bytes()
    for damaged in (data[:10], data[:-5000] + bytes(100) + data[-4900:]):
        kept.write_bytes(damaged)
        assert answer() == expected and kept.stat().st_size == len(data)
    assert len(compiled) == 3 and answer("fp32") != expected
    shutil.rmtree(tmp_path / "edgepest")
    (tmp_path / "edgepest").touch()  # so that nothing can be kept
    assert answer() == expected


def test_a_cache_keeps_what_was_used_last(tmp_path):
    (tmp_path / "timings.cache").touch()
    for number in range(20):
        disk.write_cached(tmp_path / f"{number}.engine", b"plan")
        os.utime(tmp_path / f"{number}.engine", (number, number))
        assert disk.read_cached(tmp_path / "0.engine") == b"plan"
    assert {path.stem for path in tmp_path.iterdir()} == {"timings", "0", *map(str, range(9, 20))}


@pytest.mark.parametrize("size", [(7000, 5250), (4000, 3000), (1920, 1080), (1500, 999)])
@pytest.mark.parametrize("side", [224, 320])
def test_a_file_a_video_frame_and_an_array_are_checked_at_one_size(size, side):
    framing = Framing(
        view="whole", input_size=(side, side), photo_size=(640, 480), large_photo_size=(640, 480)
    )
    picture = np.zeros((size[1], size[0], 3), np.uint8)
    decoded = [
        framing.decode(images.encode_jpeg(picture)),
        convert_frame(av.VideoFrame(*size, "yuv420p"), 1, framing.needed_side(Size(*size))),
    ]
    for one in decoded:
        assert len(framing.reduced(one)) == pytest.approx(len(framing.reduced(picture)), abs=1)


@pytest.mark.parametrize("size", [(1920, 1080), (1250, 600), (864, 432), (900, 620)])
def test_no_column_or_row_is_lost_in_shrinking(size):
    for axis, place in itertools.product((0, 1), range(100, 140)):
        frame = np.zeros((size[1], size[0], 3), np.uint8)
        frame.swapaxes(0, axis)[place] = 255
        assert 0.5 < images.resize(frame, Size(320, 320)).mean() / frame.mean() < 1.5


def test_a_small_insect_keeps_its_colour_in_a_halved_video_frame():
    picture = np.full((1080, 1920, 3), (60, 140, 70), np.uint8)
    for number in range(16):
        cv2.circle(picture, (100 + 101 * number, 100 + 51 * number), 4, (60, 60, 200), -1)
    frame = av.VideoFrame.from_ndarray(picture, format="bgr24").reformat(format="yuv420p")
    quick, plain = (
        images.resize(convert_frame(frame, 1, side), Size(320, 320))[..., 2] for side in (320, None)
    )
    assert np.sort(quick, None)[-16:].mean() - 70 > 0.9 * (np.sort(plain, None)[-16:].mean() - 70)
