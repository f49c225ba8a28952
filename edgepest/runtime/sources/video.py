"""Video files."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgepest.core.images import Pixels, Size
from edgepest.runtime.sources.conversion import convert_frame, get_pixel_aspect_ratio, get_square_pixel_size
from edgepest.runtime.sources.frames import Frame, Frames, Gap
from edgepest.runtime.sources.pyav import open_container

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .3gp .mkv .webm .avi .wmv .asf .flv .ogv .mpg .mpeg .m2v .vob .ts .mts .m2ts "  # noqa: SIM905
    ".h264 .264 .h265 .265 .hevc .mjpeg .mjpg .dav".split()
)
_CUT_OFF = Gap("unreadable", "the video is cut off or corrupt; copy it again")
_TIME_SLACK_S = 1e-3
_SHORT_BY_S = 0.25
_MOST_REORDERED_S = 1.0
"""An AVI file's frames can come with each other's times."""


@dataclass(frozen=True)
class TimedFrame:
    frame: "av.VideoFrame"
    position_s: float
    pixel_aspect_ratio: float

    def convert(self, shortest_side: int | None = None) -> Pixels:
        return convert_frame(self.frame, self.pixel_aspect_ratio, shortest_side)

    @property
    def size(self) -> Size:
        return get_square_pixel_size(self.frame, self.pixel_aspect_ratio)


def _pictures(container: "av.container.InputContainer") -> Iterator[TimedFrame | Gap]:
    """Each frame with its time. After damage there is one gap, and frames resume at the next keyframe."""
    import av

    stream = container.streams.video[0]
    stream.codec_context.thread_type = "AUTO"
    rate, packets, frames, end_s, sound = float(stream.guessed_rate or 25), 0, 0, 0.0, True
    origin_s, position_s = math.inf, -1 / rate
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        packets += packet.size > 0
        try:
            decoded = [None] if packet.is_corrupt else stream.decode(packet)
        except av.FFmpegError:
            decoded = [None]
        for frame in decoded:
            if frame is None or frame.is_corrupt:
                yield from [_CUT_OFF] * sound
                sound = False
            elif sound := sound or frame.key_frame:
                time_s = frames / rate if frame.time is None else frame.time
                # At the start, or where the clock began again at a join.
                if time_s - origin_s < position_s - _MOST_REORDERED_S:
                    origin_s = time_s - position_s - 1 / rate
                frames, position_s = frames + 1, max(0.0, time_s - origin_s)
                yield TimedFrame(frame, position_s, get_pixel_aspect_ratio(stream))
    # FFmpeg stops without complaint at a cut, so compare with what the header promised.
    short = end_s < (container.duration or 0) / 1e6 - _SHORT_BY_S
    if sound and (not frames or (short and not 0 < stream.frames <= packets)):
        yield _CUT_OFF


def _decoded(path: Path) -> Iterator[TimedFrame | Gap]:
    import av

    try:
        # A playlist in disguise must not make us open a connection.
        with open_container(f"file:{path}", {"protocol_whitelist": "file"}) as container:
            if container.streams.video:
                yield from _pictures(container)
            else:
                yield Gap("unreadable", "the file has no video in it")
    except av.FFmpegError as error:
        cause = "cannot be opened" if isinstance(error, OSError) else "is cut off, corrupt or not a video"
        yield Gap("unreadable", f"it {cause} ({error.strerror})")


def due_frames(path: Path, interval_s: float) -> Iterator[TimedFrame | Gap]:
    """A frame for each `interval_s` of the video's own time, however slow the reader."""
    due_s = 0.0
    for item in _decoded(path):
        if isinstance(item, Gap):
            yield item
        elif not interval_s or item.position_s >= due_s - _TIME_SLACK_S:
            yield replace(item, position_s=round(item.position_s, 3))
            if interval_s:
                due_s = ((item.position_s + _TIME_SLACK_S) // interval_s + 1) * interval_s


def video_frames(path: Path, interval_s: float = 0.0) -> Frames:
    began = time.perf_counter()
    for item in due_frames(path, interval_s):
        if isinstance(item, Gap):
            yield item
        else:
            yield Frame(item.convert(), item.position_s, round(1000 * (time.perf_counter() - began), 3))
            began = time.perf_counter()
