import re
import shutil
import struct
import subprocess

import cv2
import numpy as np
import pytest
from support import edgepest, leaf, need, run, write_video

from edgepest.runtime.sources.frames import Frame, Gap
from edgepest.runtime.sources.video import video_frames


def test_a_video_gives_a_reading_a_frame_or_an_interval(tmp_path):
    video = write_video(tmp_path / "a.mp4", [leaf("healthy")] * 10 + [leaf("severe")] * 11)
    rows = edgepest("grade", "demo", video, "--json").rows
    assert [row["label"] for row in rows] == ["healthy"] * 10 + ["severe"] * 11
    rows = edgepest("grade", "demo", video, "--json", "--interval", 0.5).rows
    assert [row["position_s"] for row in rows] == [0, 0.5, 1, 1.5, 2]


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
def test_a_cut_off_video_says_so(tmp_path, name, options):
    video = write_video(tmp_path / name, [leaf(seed=n) for n in range(40)], **options)
    assert len(edgepest("grade", "demo", video, "--json").rows) == 40
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    rows = edgepest("grade", "demo", video, "--json", status=1).rows
    reasons = [row["reason"] for row in rows if row["label"] is None]
    assert reasons and all("cut off" in reason for reason in reasons)


def test_a_phone_video_comes_out_as_a_player_shows_it(tmp_path):
    need(shutil.which("ffmpeg"), "ffmpeg")
    data = write_video(tmp_path / "turned.mp4", [leaf("severe")[:128]]).read_bytes()
    at = data.index(b"tkhd") + 44  # the track's display matrix
    quarter_turn = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    (tmp_path / "turned.mp4").write_bytes(data[:at] + quarter_turn + data[at + 36 :])
    subprocess.run(["ffmpeg", "-v", "error", "-i", "turned.mp4", "shown.png"], cwd=tmp_path, check=True)
    (frame,) = video_frames(tmp_path / "turned.mp4")
    assert frame.picture.shape == (224, 128, 3)
    assert np.abs(frame.picture.astype(int) - cv2.imread(str(tmp_path / "shown.png"))).mean() < 2


def test_a_cut_off_video_with_sound_says_so(tmp_path):
    need(shutil.which("ffmpeg"), "ffmpeg")
    write_video(tmp_path / "a.mp4", [leaf(seed=n) for n in range(40)])
    run(
        "ffmpeg", "-i", "a.mp4", "-f", "lavfi", "-i", "sine=duration=6", "-c:v", "copy", "a.mkv", cwd=tmp_path
    )
    video = tmp_path / "a.mkv"
    assert [type(item) for item in video_frames(video)] == [Frame] * 40
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert isinstance(list(video_frames(video))[-1], Gap)


def test_damage_costs_only_the_frames_up_to_the_next_keyframe(tmp_path):
    video = write_video(tmp_path / "a.mp4", [leaf(seed=n) for n in range(60)])
    data = bytearray(video.read_bytes())
    start = [found.start() for found in re.finditer(b"\0\0\1\xb6", data)][15]
    data[start : start + 400] = bytes(400)
    video.write_bytes(data)
    items = list(video_frames(video))
    assert sum(isinstance(item, Gap) for item in items) == 1
    assert items[-1].position_s == 5.9 and len(items) > 45


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    video = write_video(tmp_path / "a.avi", [leaf()] * 3)
    video.write_bytes(video.read_bytes().replace(b"Lavf", "烟田".encode("gbk")))
    assert [type(item) for item in video_frames(video)] == [Frame] * 3


def test_recordings_that_were_joined_are_graded_to_the_end(tmp_path):
    parts = [write_video(tmp_path / f"{grade}.ts", [leaf(grade)] * 20) for grade in ("healthy", "severe")]
    (tmp_path / "joined.m2ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    positions = [
        item.position_s for item in video_frames(tmp_path / "joined.m2ts", 1) if isinstance(item, Frame)
    ]
    assert positions == [0, 1, 2, 3]


def test_reordered_frames_are_no_join(tmp_path):
    need(shutil.which("ffmpeg"), "ffmpeg")
    write_video(tmp_path / "a.mp4", [leaf()] * 40)
    run("ffmpeg", "-i", "a.mp4", "-c:v", "libx264", "-bf", 3, "a.avi", cwd=tmp_path)
    assert max(frame.position_s for frame in video_frames(tmp_path / "a.avi")) == pytest.approx(3.9, abs=0.3)


def encode_with_ffmpeg(tmp_path, image, filters, *options):
    need(shutil.which("ffmpeg"), "ffmpeg")
    cv2.imwrite(str(tmp_path / "image.png"), image)
    run("ffmpeg", "-i", "image.png", "-vf", filters, *options, "-crf", 0, "video.mkv", cwd=tmp_path)
    (frame,) = video_frames(tmp_path / "video.mkv")
    return frame.picture


def measure_colour_error(image, expected):
    """Blurring removes the error of chroma subsampling."""
    return cv2.absdiff(cv2.blur(image, (9, 9)), cv2.blur(expected, (9, 9))).mean()


@pytest.mark.parametrize("matrix", ["bt709", "bt470bg"])
@pytest.mark.parametrize("color_range", ["tv", "pc"])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
def test_video_keeps_its_colours_for_each_matrix_and_range(tmp_path, matrix, color_range, pixel_format):
    filters = f"scale=out_color_matrix={matrix}:out_range={color_range},format={pixel_format}"
    tags = ("-colorspace", matrix, "-color_range", color_range)
    assert measure_colour_error(encode_with_ffmpeg(tmp_path, leaf(), filters, *tags), leaf()) < 1.5


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_video_is_mapped_to_the_standard_range(tmp_path, transfer):
    source = "tin=bt709:pin=bt709:min=gbr:rin=pc"
    target = f"t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203"
    tags = ("-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    image = encode_with_ffmpeg(
        tmp_path, leaf(), f"format=gbrp,zscale={source}:{target},format=yuv420p10le", *tags
    )
    assert measure_colour_error(image, leaf()) < 3


@pytest.mark.parametrize("filters", ["scale=112:224,setsar=2", "scale=224:112,setsar=1/2"])
def test_non_square_pixels_are_stretched(tmp_path, filters):
    image = encode_with_ffmpeg(tmp_path, leaf(), f"{filters},format=yuv420p")
    assert image.shape == leaf().shape and measure_colour_error(image, leaf()) < 2
