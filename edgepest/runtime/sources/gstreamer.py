"""GStreamer pipelines and Jetson CSI cameras, in a process of their own that can be killed when it hangs."""

import math
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from functools import partial
from io import FileIO
from typing import IO

from edgepest.core.errors import BadInput
from edgepest.core.secrets import scrub
from edgepest.runtime.sources.connection import (
    STALLED,
    CameraConnectionError,
    Connection,
    ConnectionControl,
    LazyFrame,
    LoginRefusedError,
)
from edgepest.runtime.sources.conversion import convert_frame, get_pixel_aspect_ratio
from edgepest.runtime.sources.pyav import open_container

LAUNCHER = "gst-launch-1.0"
INTERRUPT_TIMEOUT_S = 5.0
"""Before the process is killed. Killing it outright can leave a Jetson's camera daemon hung."""
_MAX_LOG_BYTES = 100_000
_DRAIN_BYTES = 1 << 20
_RAW_CAPS = ";".join(
    [  # the widths at which GStreamer's rows have no padding; FFmpeg accepts that of BGR
        "video/x-raw,format=I420,width=[8,16384,8],height=[2,16384,2]",
        "video/x-raw,format=YUY2,width=[2,16384,2]",
        "video/x-raw,format=BGR",
    ]
)
# Matroska carries the colorimetry and the pixel aspect ratio, and needs timestamps, which `datarate` sets.
_OUTPUT_ELEMENTS = (
    f"videoconvert ! {_RAW_CAPS} ! identity single-segment=true ! identity datarate=100000000 "
    "! matroskamux streamable=true ! fdsink"
)
_ERROR_PATTERNS = (
    r"^Error generated\. \S+ \S+ (.+)",  # nvarguscamerasrc
    r"^(?:ERROR|WARNING): (?:from element \S+ )?(.+)",
)
_LOGIN_REFUSED = re.compile(r"Unauthorized|Not authorized|Forbidden", re.IGNORECASE)


def _split_pipeline(pipeline: str) -> list[str]:
    """Return gst-launch's arguments, without the `appsink` that ends a pipeline written for OpenCV."""
    try:
        return shlex.split(re.sub(r"!\s*appsink\b[^!]*$", "", pipeline))
    except ValueError:
        raise BadInput("A GStreamer pipeline has a quotation mark with no partner. Correct it.") from None


class _PipelineProcess:
    def __init__(self, arguments: list[str], log_file: IO[bytes]) -> None:
        # NVIDIA's elements print to standard output, so frames need a pipe of their own.
        read_descriptor, write_descriptor = os.pipe()
        self.pipe = FileIO(read_descriptor)
        with FileIO(write_descriptor, "w"):
            self._process = subprocess.Popen(
                [LAUNCHER, "--quiet", *arguments, f"fd={write_descriptor}"],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                pass_fds=[write_descriptor],
                env={**os.environ, "LC_ALL": "C"},
                start_new_session=True,  # or Ctrl-C would give it a second SIGINT, which ends it outright
                restore_signals=False,  # SIGPIPE stays ignored, so it stops in order if the monitor is killed
            )
        self._kill_timer = threading.Timer(INTERRUPT_TIMEOUT_S, self._process.kill)
        self._kill_timer.daemon = True
        self._interrupted = threading.Lock()

    def interrupt(self) -> None:
        """Only once, because a second SIGINT would end it outright."""
        if self._interrupted.acquire(blocking=False):
            self._process.send_signal(signal.SIGINT)
            self._kill_timer.start()

    def close(self) -> None:
        self.interrupt()
        while self._process.poll() is None:  # it cannot stop while its write is blocked
            if select.select([self.pipe], [], [], 0.1)[0] and not self.pipe.read(_DRAIN_BYTES):
                break
        self._process.wait()
        self._kill_timer.cancel()
        self.pipe.close()


class GStreamerCamera:
    def __init__(self, pipeline: str, interval_s: float, converter: str = "identity") -> None:
        """`converter` gets only the frames that are kept, and must give raw video in system memory."""
        if not shutil.which(LAUNCHER):
            raise BadInput(
                f"{LAUNCHER} is not installed. Install gstreamer1.0-tools and gstreamer1.0-plugins-good."
            )
        self._source_arguments = _split_pipeline(pipeline)
        frames_per_s = math.ceil(2 / max(interval_s, 0.01)) + 1
        # videorate would negotiate its low rate with the sensor, whose exposures would then grow long.
        throttle = (
            "queue leaky=downstream max-size-buffers=1 max-size-bytes=0 max-size-time=0 "
            f"! identity sleep-time={10**6 // frames_per_s}"
        )
        self._arguments = self._source_arguments + f"! {throttle} ! {converter} ! {_OUTPUT_ELEMENTS}".split()

    @classmethod
    def from_csi_sensor(cls, sensor_index: int, interval_s: float) -> "GStreamerCamera":
        caps = "video/x-raw(memory:NVMM),width=1920,height=1080,framerate=30/1"
        # Only NVIDIA's converter knows the colour range of the sensor's buffers.
        converter = "nvvidconv ! video/x-raw,format=BGRx"
        return cls(f"nvarguscamerasrc sensor-id={sensor_index} ! {caps}", interval_s, converter)

    def _create_error(self, log_text: str) -> CameraConnectionError:
        """Use GStreamer's first error, without the pipeline's values, any of which may be a password."""
        matches = (re.search(pattern, log_text, re.MULTILINE) for pattern in _ERROR_PATTERNS)
        message = next((scrub(match[1]) for match in matches if match), "it ended")
        if _LOGIN_REFUSED.search(message):
            return LoginRefusedError()
        for argument in self._source_arguments:
            if len(value := argument.partition("=")[2]) > 2:
                message = message.replace(value, "***")
        return CameraConnectionError(f"the pipeline stopped ({message.strip().rstrip('.')})")

    def connect(self, control: ConnectionControl) -> Connection:
        import av  # slow to import

        control.set_deadline(2 * control.timeouts.first_frame_s, STALLED)  # a first start scans the plugins
        control.close_timeout_s = INTERRUPT_TIMEOUT_S + 1
        with tempfile.TemporaryFile(buffering=0) as log_file:
            process = _PipelineProcess(self._arguments, log_file)
            control.on_cancel = process.interrupt
            try:
                url = f"pipe:{process.pipe.fileno()}"
                options = {"probesize": "32", "fpsprobesize": "0"}
                with (
                    suppress(av.FFmpegError),
                    open_container(url, options, format_name="matroska") as container,
                ):
                    pixel_aspect_ratio = get_pixel_aspect_ratio(container.streams.video[0])
                    for frame in container.decode(video=0):  # raw video, which costs nothing to decode
                        if log_file.tell() > _MAX_LOG_BYTES:
                            log_file.truncate(log_file.seek(0))
                        yield LazyFrame(partial(convert_frame, frame, pixel_aspect_ratio))
            finally:
                process.close()
            log_file.seek(0)
            raise self._create_error(log_file.read().decode(errors="replace"))
