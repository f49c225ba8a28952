"""USB cameras and GStreamer pipelines."""

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from camera_support import find_first, open_frames
from support import leaf, need, refusal, write_leaf

from edgepest.runtime.sources import gstreamer, usb
from edgepest.runtime.sources.frames import Frame, Gap


class Capture:
    """Stands for a USB driver. The device's file says which grade its camera sees."""

    def __init__(self, device, api):
        self.device, self.grade = Path(device), Path(device).read_text()
        self.set = self.get = self.release = lambda *arguments: None

    def isOpened(self):
        return True

    def read(self):
        time.sleep(0.02)
        with suppress(OSError):
            if self.device.read_text() == self.grade:
                return True, leaf(self.grade)
        return False, None


@pytest.mark.parametrize("source", ["0", "/dev/video0", "/dev/v4l/by-id/usb-severe"])
def test_a_usb_camera_is_followed_when_renumbered_and_never_substituted(tmp_path, monkeypatch, source):
    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(usb, "DEV", tmp_path)

    def plug(*grades):
        shutil.rmtree(tmp_path / "v4l", ignore_errors=True)
        (tmp_path / "v4l/by-id").mkdir(parents=True)
        for number, grade in enumerate(grades):
            (tmp_path / f"video{number}").write_text(grade)
            (tmp_path / f"v4l/by-id/usb-{grade}").symlink_to(f"../../video{number}")

    plug("severe", "healthy")
    with open_frames(source) as frames:
        assert (find_first(frames, Frame).picture == leaf("severe")).all()
        plug("healthy")
        find_first(frames, Gap)
        assert "unplugged" in next(frames).reason
        plug("healthy", "severe")
        assert (find_first(frames, Frame).picture == leaf("severe")).all()


@pytest.fixture
def pipeline(tmp_path):
    need(shutil.which(gstreamer.LAUNCHER), "GStreamer")
    photo = write_leaf(tmp_path / "a leaf.jpg", "severe")
    return f'filesrc location="{photo}" ! jpegdec ! imagefreeze is-live=true'


def test_a_pipeline_written_for_opencv_is_graded(pipeline, tmp_path):
    source = f"gst:{pipeline} ! videoconvert ! video/x-raw,format=BGR ! appsink drop=1"
    with open_frames(source) as frames:
        assert cv2.absdiff(find_first(frames, Frame).picture, leaf("severe")).mean() < 4
    assert "gst:" in refusal("monitor", "demo", pipeline, "--store", tmp_path)


def test_a_hung_pipeline_is_killed_and_started_again(pipeline, monkeypatch):
    monkeypatch.setattr(gstreamer, "INTERRUPT_TIMEOUT_S", 0.2)
    with open_frames(f"gst:{pipeline}", timeout_s=1.5) as frames:
        find_first(frames, Frame)
        (hung,) = (child for child in psutil.Process().children() if child.name() == gstreamer.LAUNCHER)
        os.kill(hung.pid, signal.SIGSTOP)
        assert "stopped sending" in find_first(frames, Gap).reason
        find_first(frames, Frame)
    assert not hung.is_running()


def test_a_pipeline_that_fails_says_why_and_hides_its_values(pipeline):
    with open_frames("csi://0") as frames:
        assert "nvarguscamerasrc" in find_first(frames, Gap).reason
    with open_frames("gst:videotestsrc pattern=s3cret") as frames:
        reason = find_first(frames, Gap).reason
    assert "pattern" in reason and "s3cret" not in reason


@pytest.mark.parametrize("size", [(1280, 720), (642, 480), (641, 479)])
@pytest.mark.parametrize("decoder", ["jpegdec", "pngdec"])
def test_pipeline_keeps_size_and_colours(pipeline, tmp_path, size, decoder):
    image = np.full((size[1], size[0], 3), (238, 240, 235), np.uint8)
    image[size[1] // 2 :] = (40, 140, 60)
    cv2.imwrite(str(path := tmp_path / f"image.{decoder.removesuffix('dec')}"), image)
    with open_frames(f'gst:filesrc location="{path}" ! {decoder} ! imagefreeze is-live=true') as frames:
        received = next(frames).picture
    assert received.shape == image.shape
    assert cv2.absdiff(received, image)[[5, -5]].max() <= 2


def test_pipeline_follows_the_colorimetry_of_its_caps(pipeline, tmp_path):
    luma, chroma = bytes([115]) * 64 * 64, bytes([92, 97]) * 32 * 32  # (40, 140, 60) in limited-range BT.709
    (tmp_path / "frame.nv12").write_bytes(luma + chroma)
    parser = "rawvideoparse format=nv12 width=64 height=64 colorimetry=bt709"
    with open_frames(f'gst:filesrc location="{tmp_path}/frame.nv12" ! {parser} ! imagefreeze') as frames:
        assert np.abs(next(frames).picture - np.array([40, 140, 60])).max() <= 2


def test_pipeline_with_non_square_pixels_is_stretched(pipeline):
    caps = "video/x-raw,width=160,height=240,pixel-aspect-ratio=2/1"
    with open_frames(f"gst:videotestsrc is-live=true ! {caps}") as frames:
        assert next(frames).picture.shape == (240, 320, 3)


def test_pipeline_without_timestamps_is_read(pipeline, tmp_path):
    with open_frames(f'gst:multifilesrc location="{tmp_path}/a leaf.jpg" loop=true ! jpegdec') as frames:
        assert [type(next(frames)) for _ in range(3)] == [Frame] * 3


def test_long_interval_leaves_the_source_its_frame_rate(pipeline, tmp_path):
    caps_log = tmp_path / "debug.log"
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("GST_DEBUG", "videotestsrc:5")
        environment.setenv("GST_DEBUG_FILE", str(caps_log))
        with open_frames("gst:videotestsrc is-live=true", 600) as frames:
            assert isinstance(next(frames), Frame)
    assert "30/1 fps" in caps_log.read_text()


@pytest.fixture
def write_launcher(tmp_path, monkeypatch):
    def write(script):
        (launcher := tmp_path / "launcher").write_text(f"#!/bin/sh\n{script}\n")
        launcher.chmod(0o755)
        monkeypatch.setattr(gstreamer, "LAUNCHER", str(launcher))

    return write


def test_pipeline_is_interrupted_and_stops_by_itself(pipeline, tmp_path):
    with open_frames(f"gst:{pipeline}") as frames:
        next(frames)
        (process,) = (child for child in psutil.Process().children() if child.name() == gstreamer.LAUNCHER)
        assert os.getpgid(process.pid) != os.getpgrp()  # out of reach of the terminal's Ctrl-C
        signals = []
        with pytest.MonkeyPatch.context() as patch:
            send_signal = os.kill
            patch.setattr(os, "kill", lambda pid, number: (signals.append(number), send_signal(pid, number)))
            frames.close()
    assert signals == [signal.SIGINT] and not process.is_running()


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (
            "Error generated. gstnvarguscamerasrc.cpp, execute:751 No cameras available",
            "No cameras available",
        ),
        ("ERROR: from element /GstPipeline:pipeline0/GstRTSPSrc:rtspsrc0: Unauthorized", "refused the user"),
    ],
)
def test_launcher_error_becomes_the_reason(write_launcher, output, reason):
    write_launcher(f"echo '{output}' >&2")
    with open_frames("csi://0") as frames:
        assert reason in next(frames).reason
