"""Which packets of a live stream give a frame, after losses and on joining."""

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import leaf

from edgepest.core.errors import Unreadable
from edgepest.runtime.sources.frames import Gap
from edgepest.runtime.sources.h264 import H264Parser
from edgepest.runtime.sources.packets import read_packet_frames

FRAME_COUNT, KEYFRAME_INTERVAL = 60, 20
H264_OPTIONS = {"x264-params": "keyint=20:scenecut=0:bframes=0"}
HEVC_OPTIONS = {"x265-params": "keyint=20:scenecut=0:bframes=0:log-level=none"}


class Clip:
    """Each frame is a little brighter than the last."""

    def __init__(self, path, encoder="libx264", options=H264_OPTIONS):
        with av.open(str(path), "w") as container:
            stream = container.add_stream(encoder, 25, options={"preset": "veryfast", **options})
            stream.codec_context.height = stream.codec_context.width = 128
            image = leaf()[:128, :128] // 2
            for index in range(FRAME_COUNT):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image + 2 * index, format="bgr24")))
            container.mux(stream.encode())
        with av.open(str(path)) as container:
            self.images = [frame.to_ndarray(format="bgr24") for frame in container.decode()]
        with av.open(str(path)) as container:
            codec = container.streams.video[0].codec_context
            self._codec = (codec.name, codec.extradata)
            self.packets = [packet for packet in container.demux() if packet.size]

    def read_frames(self, packets):
        return list(read_packet_frames(packets, *self._codec))


@pytest.fixture(params=["a.mp4", "a.ts"])  # units with length prefixes, and with start codes
def clip(tmp_path, request):
    return Clip(tmp_path / request.param)


def test_deferred_decoding_gives_the_frame_that_a_player_shows(clip):
    frames = clip.read_frames(clip.packets)
    assert [frame.is_keyframe for frame in frames] == [index % 20 == 0 for index in range(FRAME_COUNT)]
    for index in (0, 3, 4, 19, 37, 40):
        assert (frames[index].decode() == clip.images[index]).all()


def test_no_frame_follows_a_lost_packet_until_a_keyframe(clip):
    frames = clip.read_frames(clip.packets[:23] + clip.packets[24:])
    assert [frame is not None for frame in frames] == [True] * 23 + [False] * 16 + [True] * 20


@pytest.mark.parametrize("parameters", ["bframes=3:b-pyramid=normal", "cqm=jvt", "interlaced=1", "slices=4"])
def test_complete_stream_has_no_loss_whatever_its_coding(tmp_path, parameters):
    clip = Clip(tmp_path / "a.ts", options={"x264-params": parameters})
    assert all(clip.read_frames(clip.packets))


@pytest.mark.parametrize(("encoder", "options"), [("libx264", H264_OPTIONS), ("libx265", HEVC_OPTIONS)])
def test_doubled_timestamp_step_is_not_a_loss(tmp_path, encoder, options):
    clip = Clip(tmp_path / "a.ts", encoder, options)
    step = clip.packets[1].dts - clip.packets[0].dts
    for packet in clip.packets[25:]:
        packet.dts = packet.pts = packet.pts + step
    frames = clip.read_frames(clip.packets)
    assert all(frames) and (frames[30].decode() == clip.images[30]).all()


def test_hevc_frame_after_a_lost_packet_is_reported_as_damaged(tmp_path):
    clip = Clip(tmp_path / "a.ts", "libx265", HEVC_OPTIONS)
    frames = clip.read_frames(clip.packets[:23] + clip.packets[24:])
    with pytest.raises(Unreadable, match="damaged"):
        frames[35].decode()
    assert (frames[45].decode() == clip.images[46]).all()


def test_intra_refresh_stream_gives_whole_frames_after_one_sweep(tmp_path):
    clip = Clip(tmp_path / "a.ts", options={"x264-params": "keyint=10:intra-refresh=1:bframes=0"})
    frames = clip.read_frames(clip.packets[5:])
    assert [frame is not None for frame in frames] == [False] * 15 + [True] * 40
    for index in (20, 24, 30, 59):
        assert abs(frames[index - 5].decode().astype(int) - clip.images[index]).mean() < 1


def test_stream_whose_clock_stops_is_frozen_at_once(clip):
    for packet in clip.packets[12:]:
        packet.pts = packet.dts = clip.packets[11].dts
    items = clip.read_frames(clip.packets)[17:]
    assert all(isinstance(item, Gap) and item.status == "frozen" for item in items)


UNITS = st.tuples(
    st.sampled_from([b"\0\0\1\x67", b"\0\0\1\x65", b"\0\0\1\x41", b"\1"]), st.binary(max_size=30)
)


@given(st.lists(st.lists(UNITS, max_size=3), min_size=1, max_size=4))
def test_h264_parser_accepts_any_bytes(packets):
    extradata, *payloads = (b"".join(prefix + body for prefix, body in units) for units in packets)
    parser = H264Parser(extradata)
    for payload in payloads:
        slice_info = parser.parse_packet(memoryview(payload))
        assert slice_info is None or isinstance(slice_info.follows_loss, bool)
