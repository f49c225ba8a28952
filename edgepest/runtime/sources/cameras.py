"""From what a user types to a stream of frames."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from edgepest.core.errors import BadInput
from edgepest.core.images import PHOTO_SUFFIXES
from edgepest.core.listing import printable
from edgepest.core.secrets import Address, public_url
from edgepest.core.tls import read_certificates
from edgepest.runtime.sources.connection import Connect, Timeouts
from edgepest.runtime.sources.frames import Frames
from edgepest.runtime.sources.gstreamer import GStreamerCamera
from edgepest.runtime.sources.live import read_live_frames
from edgepest.runtime.sources.rtsp import RtspCamera
from edgepest.runtime.sources.usb import UsbCamera
from edgepest.runtime.sources.video import video_frames
from edgepest.runtime.sources.viewfinder import Viewfinder
from edgepest.runtime.sources.watched_directory import watch_directory

LIVE_INTERVAL_S = 1.0
USB_BY_NUMBER = re.compile(r"\d{1,3}|/dev/video\d+")
_KINDS = "Give an rtsp:// or http:// URL, a USB camera such as 0, csi://0, gst:PIPELINE, a video or a folder."


@dataclass(frozen=True)
class Watching:
    """What a source needs from whoever reads it."""

    stop: threading.Event = field(default_factory=threading.Event)
    pace: Callable[[float], float] = lambda interval_s: interval_s
    """May lengthen an interval."""
    was_stored: Callable[[str], bool] = lambda key: False
    finder: Viewfinder | None = None
    is_reported_down: bool = False
    """Whether the camera's last stored reading is `no_signal`."""


@dataclass(frozen=True)
class Camera:
    source: str
    """Safe to show: it has no password."""
    kind: Literal["live", "file", "folder"]
    interval_s: float
    frames: Callable[[Watching], Frames]


def _open_network_camera(url: str, password: str | None, ca_file: Path | None) -> Connect:
    address = Address.parse(url, password)
    if not address.is_valid:
        raise BadInput(
            f"{public_url(url)} has no valid host and port. Write it like rtsp://USER@HOST:554/PATH."
        )
    if ca_file and not address.uses_tls:
        raise BadInput("ca_file is for TLS. Start the camera's URL with rtsps:// or https://.")
    trusted_certificates = read_certificates(ca_file) if ca_file else []
    if address.url.startswith("rtsp"):
        return RtspCamera(address, trusted_certificates).connect
    from edgepest.runtime.sources.http_camera import HttpCamera  # slow to import

    return HttpCamera(address, trusted_certificates).connect


def _open_live_camera(
    source: str, interval_s: float, password: str | None, ca_file: Path | None
) -> tuple[str, Connect] | None:
    """Return the source as it may be shown, and how to connect. Return None if `source` is not live."""
    if source.lower().startswith(("rtsp://", "rtsps://", "http://", "https://")):
        return public_url(source), _open_network_camera(source, password, ca_file)
    if password is not None or ca_file:
        raise BadInput("Only an RTSP or HTTP camera takes a password or a ca_file. Remove it.")
    if USB_BY_NUMBER.fullmatch(source) or source.startswith("/dev/v4l/"):
        return source, UsbCamera(source).connect
    if csi := re.fullmatch(r"csi://(\d{1,2})", source, re.IGNORECASE):
        return source, GStreamerCamera.from_csi_sensor(int(csi[1]), interval_s).connect
    if pipeline := re.fullmatch(r"gst:\s*((\w+).*)", source, re.DOTALL):
        # Only the first element is shown, since any of the values may be a password.
        return f"gst:{pipeline[2]}", GStreamerCamera(pipeline[1], interval_s).connect
    return None


def open_camera(
    source: str,
    interval_s: float | None = None,
    base: Path = Path(),
    password: str | None = None,
    ca_file: Path | None = None,
    timeout_s: float | None = None,
) -> Camera:
    """With no interval, a live camera is graded once a second and a file on every frame."""
    live_interval_s = LIVE_INTERVAL_S if interval_s is None else interval_s
    if live := _open_live_camera(source.strip(), live_interval_s, password, ca_file):
        public_source, connect = live
        timeouts = Timeouts(timeout_s, timeout_s) if timeout_s else Timeouts()

        def read_frames(context: Watching) -> Frames:
            get_interval_s = partial(context.pace, live_interval_s)
            return read_live_frames(connect, timeouts, get_interval_s, context.stop, context.finder)

        return Camera(public_source, "live", live_interval_s, read_frames)
    if " ! " in source:
        raise BadInput("A GStreamer pipeline needs gst: before it. Write gst:PIPELINE.")
    if "://" in source:
        raise BadInput(f"{public_url(source)} is not a kind of camera that edgepest reads. {_KINDS}")
    path, every_s = base / Path(source).expanduser(), interval_s or 0.0
    # With a slash at the end it may be a card or a share that is not mounted yet, unless it is a
    # mistyped URL, whose password would be stored as its name.
    if source and (path.is_dir() or (source.endswith("/") and not set(source) & set(":@="))):

        def watch(context: Watching) -> Frames:
            return watch_directory(path, context.was_stored, context.stop, context.is_reported_down)

        return Camera(printable(str(path)), "folder", 0.0, watch)
    if path.suffix.lower() in PHOTO_SUFFIXES:
        raise BadInput(f"{source} is a photo, which is for `edgepest grade`. {_KINDS}")
    if not path.is_file():
        raise BadInput(f"There is no video file or folder '{source.rpartition('@')[2]}'. {_KINDS}")
    return Camera(printable(str(path)), "file", every_s, lambda by: video_frames(path, every_s))
