"""Take a few frames from a camera through the monitor's own code, and time each step."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from edgepest.bench.frames import draw_frame
from edgepest.bench.process_usage import ProcessUsage
from edgepest.core.errors import EdgepestError
from edgepest.core.images import Size, size_of
from edgepest.core.reading import NOT_WATCHING, CameraReading
from edgepest.runtime.box.post import Post
from edgepest.runtime.sources.cameras import Watching
from edgepest.runtime.sources.frames import Frame, Gap

MAX_INTERVAL_S = 4.0
"""The shortest interval at which an RTSP camera decodes only keyframes."""
MIN_SAMPLE_COUNT = 4
FRAME_TIMEOUT_S = 30.0
DIRECTORY_TIMEOUT_S = 5.0
_MAX_BAD_FRAME_COUNT = 5


class CameraMeasurementError(EdgepestError):
    """A camera cannot be measured. The message is the reason, and holds no password."""


@dataclass(frozen=True)
class Duration:
    wall_s: float
    cpu_s: float


@dataclass(frozen=True)
class FrameSample:
    size: Size
    decode_ms: float
    dropped_count: int
    time_s: float
    """When it arrived, or its position in a video."""
    capture: Duration
    """Waiting for the frame, and decoding it."""
    grading: Duration
    readings: list[CameraReading]
    """One for each model."""
    memory_mb: float


class FrameSampler:
    """Connects to the camera of `post` until it is closed. It stores nothing."""

    def __init__(self, post: Post, min_cycle_s: float = 0.0) -> None:
        """A long interval is shortened to `MAX_INTERVAL_S`, or to `min_cycle_s` if that is longer."""
        max_interval_s = max(MAX_INTERVAL_S, min_cycle_s)
        self.needs_samples = True
        self.usage = ProcessUsage()
        self.refused_status: str | None = None
        """The status for which a frame was refused, so that a synthetic one was graded instead."""
        self._post = post
        self._timeout_s = (
            DIRECTORY_TIMEOUT_S if post.camera.kind == "folder" else FRAME_TIMEOUT_S + max_interval_s
        )
        self._stop = threading.Event()
        self._last_error = "it has no frames"
        capture_context = Watching(self._stop, lambda interval_s: min(interval_s, max_interval_s))
        self._frames = post.camera.frames(capture_context)

    def stop(self) -> None:
        """End the wait for a frame. Any thread may call it."""
        self._stop.set()

    def close(self) -> None:
        self.needs_samples = False
        self.stop()
        self._frames.close()

    @contextmanager
    def _stop_after(self, timeout_s: float) -> Iterator[None]:
        timer = threading.Timer(timeout_s, self.stop)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _capture_frame(self) -> Frame | None:
        """Return None at the end of a video or directory, and after a timeout."""
        for _ in range(_MAX_BAD_FRAME_COUNT):
            with self._stop_after(self._timeout_s):
                item = next(self._frames, None)
            if not isinstance(item, Gap):
                if self._stop.is_set():
                    self._last_error = f"it gave no readable image within {self._timeout_s:.0f} s"
                return item
            if item.status in NOT_WATCHING:
                raise CameraMeasurementError(item.reason)
            self._last_error = item.reason
        raise CameraMeasurementError(self._last_error)

    def _read_clocks(self) -> Duration:
        return Duration(time.perf_counter(), self.usage.read_cpu_s())

    def _measure_since(self, start: Duration) -> Duration:
        end = self._read_clocks()
        return Duration(end.wall_s - start.wall_s, end.cpu_s - start.cpu_s)

    def _grade_frame(self, frame: Frame) -> tuple[list[CameraReading], Duration] | str:
        """Return a reading for each model and the time taken, or the status of a refusal."""
        start = self._read_clocks()
        readings = [entry.reading for entry in self._post.read(frame)]
        duration = self._measure_since(start)
        graded_readings = [reading for reading in readings if reading.label]
        if len(graded_readings) == len(self._post.slots):
            return graded_readings, duration
        # A repeated refusal yields no entry, and the earlier one has given its status.
        return next(
            (reading.status for reading in readings if not reading.label), self.refused_status or "refused"
        )

    def _take_sample(self) -> FrameSample | None:
        start = self._read_clocks()
        frame = self._capture_frame()
        capture = self._measure_since(start)
        if frame is None:
            return None
        time_s = time.perf_counter() if frame.position_s is None else frame.position_s
        size = size_of(frame.picture)
        outcome = self._grade_frame(frame)
        if isinstance(outcome, str):  # a dark or blurred frame skips the model, so its time is too short
            self.refused_status = outcome
            outcome = self._grade_frame(replace(frame, picture=draw_frame(size)))
        if isinstance(outcome, str):
            raise CameraMeasurementError(
                f"even a synthetic {size} frame is {outcome} at its region and scale"
            )
        readings, grading = outcome
        memory_mb = self.usage.read_memory_mb()
        return FrameSample(
            size, frame.decode_ms or 0.0, frame.dropped, time_s, capture, grading, readings, memory_mb
        )

    def take_samples(self, min_duration_s: float, peers: Sequence["FrameSampler"] = ()) -> list[FrameSample]:
        """Return the samples that follow a warm-up frame, or that frame if the source has no other.

        Sampling goes on while any of `peers` needs samples, so that they are measured under the full load.
        """
        warm_up_sample = self._take_sample()
        if warm_up_sample is None:
            raise CameraMeasurementError(self._last_error)
        self.usage.track_new_children()
        samples: list[FrameSample] = []
        end_time_s = time.monotonic() + min_duration_s
        while self.needs_samples or any(peer.needs_samples for peer in peers):
            sample = self._take_sample()
            if sample is None and self._post.camera.kind == "live":
                raise CameraMeasurementError(self._last_error)
            if sample is None:
                break
            samples.append(sample)
            self.needs_samples = len(samples) < MIN_SAMPLE_COUNT or time.monotonic() < end_time_s
        return samples or [warm_up_sample]

    def measure_idle_cores(self, duration_s: float) -> float:
        """Return the cores that the open camera uses while no frame is taken from it."""
        start = self._read_clocks()
        time.sleep(duration_s)
        idle = self._measure_since(start)
        return idle.cpu_s / idle.wall_s
