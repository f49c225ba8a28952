"""A live stream's compressed packets. They are kept as they come, and decoded only when a frame is graded."""

import time
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from edgepest.core.errors import Unreadable
from edgepest.core.images import Pixels
from edgepest.runtime.sources.connection import CameraConnectionError, Connection, LazyFrame
from edgepest.runtime.sources.conversion import convert_frame, get_pixel_aspect_ratio
from edgepest.runtime.sources.frames import Gap
from edgepest.runtime.sources.h264 import H264Parser

if TYPE_CHECKING:
    import av

MAX_KEYFRAME_WAIT_S = 60.0
_MAX_GROUP_BYTES = 32_000_000
_PACKET_OVERHEAD_BYTES = 1000
_MIN_FROZEN_REPEATS = 5
_MAX_STEP_RATIO = 1.6
_MAX_REORDER_DELAY = 8
"""More packets than this without a frame mean that the decoder lacks a reference frame."""
_DAMAGED = "the camera sent a damaged frame"


class _GroupOfPictures:
    """Packets that decode without any earlier one."""

    def __init__(self, codec_name: str, extradata: bytes | None) -> None:
        self.packets: list[av.Packet[Any]] = []
        self.size_bytes = 0
        self._codec_name = codec_name
        self._extradata = extradata
        self._decoder: Any = None
        self._decoded_count = 0

    def append(self, packet: "av.Packet[Any]") -> None:
        self.packets.append(packet)
        self.size_bytes += packet.size + _PACKET_OVERHEAD_BYTES

    def _create_decoder(self) -> Any:
        import av

        decoder: Any = av.CodecContext.create(self._codec_name, "r")
        decoder.extradata = self._extradata
        decoder.thread_count = 1
        return decoder

    def _decode_packets(self, packet_count: int) -> tuple["av.VideoFrame", float]:
        decoder, self._decoder = self._decoder, None
        if decoder is None:
            decoder, self._decoded_count = self._create_decoder(), 0
        last_frame = None
        delay = 0
        for packet in self.packets[self._decoded_count : packet_count]:
            delay += 1
            for last_frame in decoder.decode(packet):
                delay = 0
                if last_frame.is_corrupt:
                    raise Unreadable(_DAMAGED)
        pixel_aspect_ratio = get_pixel_aspect_ratio(decoder)
        if last_frame is None or packet_count == 1:  # it is holding frames back, or would only hold memory
            last_frame = [last_frame, *decoder.decode(None)][-1]
        else:
            self._decoder, self._decoded_count = decoder, packet_count
        if last_frame is None or last_frame.is_corrupt or delay > _MAX_REORDER_DELAY:
            raise Unreadable(_DAMAGED)
        return last_frame, pixel_aspect_ratio

    def decode_frame(self, packet_count: int) -> Pixels:
        """Return the last frame of the first `packet_count` packets."""
        import av

        try:
            return convert_frame(*self._decode_packets(packet_count))
        except av.FFmpegError:
            raise Unreadable(_DAMAGED) from None


class _TimestampTracker:
    def __init__(self) -> None:
        self.has_jumped = False
        self._repeat_count = 0
        self._last_timestamp: int | None = None
        self._mean_step = 0.0

    @property
    def is_frozen(self) -> bool:
        return self._repeat_count >= _MIN_FROZEN_REPEATS

    def update(self, timestamp: int | None) -> None:
        is_known = timestamp is not None and self._last_timestamp is not None
        step = (timestamp or 0) - (self._last_timestamp or 0) if is_known else 0
        self._last_timestamp = timestamp
        self._repeat_count = self._repeat_count + 1 if is_known and step == 0 else 0
        self.has_jumped = 0 < _MAX_STEP_RATIO * self._mean_step < step
        if step > 0 and self._mean_step:
            self._mean_step += 0.1 * (min(step, 3 * self._mean_step) - self._mean_step)
        elif step > 0:
            self._mean_step = step


class _PacketBuffer:
    """Holds the packets that the newest frame depends on, and nothing between a loss and a keyframe."""

    def __init__(self, codec_name: str, extradata: bytes | None) -> None:
        self._create_group = partial(_GroupOfPictures, codec_name, extradata)
        self._parser = H264Parser(extradata) if codec_name == "h264" else None
        # The HEVC decoder gives no frame whose reference is missing. Other codecs leave only the timestamps.
        self._needs_timestamps = codec_name != "hevc"
        self._decodable_group: _GroupOfPictures | None = None
        self._refreshing_group: _GroupOfPictures | None = None
        """With intra refresh, a "keyframe" only starts a sweep, and the image is whole at the next one."""

    def add(self, packet: "av.Packet[Any]", has_jumped: bool) -> LazyFrame | None:
        slice_info = self._parser.parse_packet(memoryview(packet)) if self._parser else None
        follows_loss = slice_info.follows_loss if slice_info else has_jumped and self._needs_timestamps
        groups = [group for group in (self._decodable_group, self._refreshing_group) if group]
        if packet.is_corrupt or follows_loss or any(group.size_bytes > _MAX_GROUP_BYTES for group in groups):
            self._decodable_group = self._refreshing_group = None
        if packet.is_corrupt:
            return None
        if packet.is_keyframe and slice_info and not slice_info.is_intra:
            self._decodable_group = self._refreshing_group or self._decodable_group
            self._refreshing_group = self._create_group()
        elif packet.is_keyframe:
            self._decodable_group = self._create_group()
            self._refreshing_group = None
        if self._refreshing_group:
            self._refreshing_group.append(packet)
        if not self._decodable_group:
            return None
        self._decodable_group.append(packet)
        packet_count = len(self._decodable_group.packets)
        return LazyFrame(partial(self._decodable_group.decode_frame, packet_count), packet.is_keyframe)


def read_packet_frames(
    packets: Iterable["av.Packet[Any]"], codec_name: str, extradata: bytes | None
) -> Connection:
    """Yield an item for each packet: None while it cannot be decoded to a whole frame."""
    timestamps = _TimestampTracker()
    buffer = _PacketBuffer(codec_name, extradata)
    last_frame_time_s = time.monotonic()
    for packet in packets:
        if not packet.size:
            return
        timestamps.update(packet.pts if packet.dts is None else packet.dts)
        frame = buffer.add(packet, timestamps.has_jumped)
        if frame:
            last_frame_time_s = time.monotonic()
        elif time.monotonic() - last_frame_time_s > MAX_KEYFRAME_WAIT_S:
            raise CameraConnectionError(
                f"the stream has had no usable keyframe for {MAX_KEYFRAME_WAIT_S:g} s"
            )
        yield Gap("frozen", "the stream's clock has stopped") if timestamps.is_frozen else frame


def read_container_frames(container: "av.container.InputContainer") -> Connection:
    if not container.streams.video:
        raise CameraConnectionError("the stream has no video")
    codec = container.streams.video[0].codec_context
    if codec is None:
        raise CameraConnectionError("the stream's codec is not supported; set the camera to H.264 or H.265")
    yield from read_packet_frames(container.demux(video=0), codec.name, codec.extradata)
