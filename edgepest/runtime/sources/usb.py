"""USB cameras."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np

from edgepest.core import images
from edgepest.runtime.sources.connection import (
    CameraConnectionError,
    Connection,
    ConnectionControl,
    LazyFrame,
)

DEV = Path("/dev")
_LOG_LEVEL_SILENT = 0
_ABSENT = "the camera is unplugged, in use, or not yours to open"


def lasting_name(node: Path) -> Path:
    """The link that follows this camera when it is renumbered.

    Cameras with no serial number share one id, and then only the port tells them apart.
    """
    by_id, by_port = (sorted(DEV.glob(f"v4l/{kind}/*")) for kind in ("by-id", "by-path"))
    on_usb = {link.resolve() for link in by_port if "usb" in link.name}
    links = by_id + by_port if len(by_id) >= len(on_usb) else by_port
    return next((link for link in links if link.resolve() == node), node)


class UsbCamera:
    """A number names the camera that has it first, and no other that takes the number later."""

    def __init__(self, device: str) -> None:
        self._path = DEV / (f"video{int(device)}" if device.isdecimal() else device.removeprefix("/dev/"))

    def connect(self, control: ConnectionControl) -> Connection:
        if not self._path.exists():
            raise CameraConnectionError(_ABSENT)
        self._path = lasting_name(self._path)
        # OpenCV would log a warning at every retry. JetPack 6's 4.8 has this function at the top level.
        getattr(cv2.utils, "logging", cv2).setLogLevel(_LOG_LEVEL_SILENT)
        capture, mjpeg = (
            cv2.VideoCapture(str(self._path.resolve()), cv2.CAP_V4L2),
            cv2.VideoWriter.fourcc(*"MJPG"),
        )
        try:
            if not capture.isOpened():
                raise CameraConnectionError(_ABSENT)
            # The usual default of 640×480 loses aphids. A driver picks the nearest mode that it has.
            capture.set(cv2.CAP_PROP_FOURCC, mjpeg)
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, 1920)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, 1080)
            if capture.get(cv2.CAP_PROP_FOURCC) == mjpeg:
                capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)  # hand over the JPEG as it came
            while (result := capture.read())[0]:
                pixels = np.asarray(result[1], np.uint8)
                yield LazyFrame(pixels.view if pixels.ndim == 3 else partial(images.decode, pixels.tobytes()))
        finally:
            capture.release()
