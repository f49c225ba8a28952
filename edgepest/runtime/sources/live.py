"""When a live camera gives a reading: once an interval, and at once when it fails or recovers."""

import threading
import time
from collections.abc import Callable

from edgepest.core.errors import Unreadable
from edgepest.runtime.sources.connection import Connect, Timeouts
from edgepest.runtime.sources.frames import Frame, Frames, Gap
from edgepest.runtime.sources.reader import CameraReader, ReceivedFrame
from edgepest.runtime.sources.viewfinder import Viewfinder

_POLL_INTERVAL_S = 0.5
_MIN_OUTAGE_INTERVAL_S = 1.0
_MAX_KEYFRAME_WAIT_S = 4.0
_MAX_PROMPT_RECOVERIES = 2
_HOLD_DOWN_S = 10.0
"""How long a camera that keeps failing must work before it is graded ahead of its interval."""
_STABLE_UPTIME_S = 60.0


class _Schedule:
    def __init__(self) -> None:
        self.due_time_s = time.monotonic()
        self.keyframe_wait_s = 0.0
        """How long after `due_time_s` only a keyframe is taken, since it is far cheaper to decode."""
        self.is_down = False
        """Whether the last reading was of an outage."""
        self._earliest_time_s = self.due_time_s
        """Keeps a reading that is due from following a late one at once."""
        self._recovery_count = 0
        self._recovery_time_s = self.due_time_s

    @property
    def hold_down_s(self) -> float:
        return _HOLD_DOWN_S if self._recovery_count >= _MAX_PROMPT_RECOVERIES else 0.0

    def is_due(self, now_s: float) -> bool:
        return now_s >= max(self.due_time_s, self._earliest_time_s)

    def get_wait_s(self) -> float:
        now_s = time.monotonic()
        waits_s = [time_s - now_s for time_s in (self.due_time_s, self._earliest_time_s) if time_s > now_s]
        return min([_POLL_INTERVAL_S, *waits_s])

    def advance(self, is_down: bool, reading_time_s: float, interval_s: float) -> None:
        if self.is_down and not is_down:
            self._recovery_count += 1
            self._recovery_time_s = reading_time_s
        elif not self.is_down and reading_time_s - self._recovery_time_s > _STABLE_UPTIME_S:
            self._recovery_count = 0
        self.is_down = is_down
        if is_down:
            interval_s = max(interval_s, _MIN_OUTAGE_INTERVAL_S)
        self.due_time_s = max(min(self.due_time_s, reading_time_s) + interval_s, time.monotonic())
        self._earliest_time_s = reading_time_s + interval_s / 2
        is_long_interval = interval_s >= _MAX_KEYFRAME_WAIT_S and not is_down
        self.keyframe_wait_s = min(interval_s / 2, _MAX_KEYFRAME_WAIT_S) if is_long_interval else 0.0


def _poll_reader(reader: CameraReader, schedule: _Schedule, is_preview: bool) -> ReceivedFrame | Gap | None:
    """Return the item to hand over now, if there is one."""
    reader.enforce_deadline()
    now_s = time.monotonic()
    new_error = reader.pop_new_error()
    if new_error and not schedule.is_down:
        return new_error
    if reader.error:
        return reader.error if schedule.is_due(now_s) else None
    has_recovered = schedule.is_down and now_s - reader.healthy_since_s >= schedule.hold_down_s
    if has_recovered or is_preview:
        return reader.request_frame(keyframe_only=False)
    if now_s < schedule.due_time_s:
        return None
    # A slow camera is asked for its next frame even while it is too early to take one.
    received = reader.request_frame(keyframe_only=now_s < schedule.due_time_s + schedule.keyframe_wait_s)
    return received if schedule.is_due(now_s) else None


def _wait_for_item(
    reader: CameraReader, schedule: _Schedule, stop: threading.Event, finder: Viewfinder
) -> ReceivedFrame | Gap | None:
    """Return None once `stop` is set."""
    is_preview = False  # not on the first poll, so that previews come one poll interval apart
    with reader.changed:
        while not stop.is_set():
            if item := _poll_reader(reader, schedule, is_preview):
                reader.discard_frames()
                return item
            reader.changed.wait(schedule.get_wait_s())
            is_preview = finder.is_aiming()
    return None


def _decode_frame(received: ReceivedFrame, dropped_count: int) -> Frame | Gap:
    start_time_s = time.monotonic()
    try:
        image = received.frame.decode()
    except Unreadable as error:
        return Gap("corrupt", str(error))
    now_s = time.monotonic()
    return Frame(
        image,
        decode_ms=round(1000 * (now_s - start_time_s), 3),
        age_ms=round(1000 * (now_s - received.arrival_time_s), 1),
        dropped=dropped_count,
    )


def read_live_frames(
    connect: Connect,
    timeouts: Timeouts,
    get_interval_s: Callable[[], float],
    stop: threading.Event,
    finder: Viewfinder | None = None,
) -> Frames:
    """Yield a frame or a gap for each reading. While the camera is being aimed, `finder` gets more frames."""
    finder = finder or Viewfinder()
    schedule = _Schedule()
    next_index = 0
    reader = CameraReader(connect, timeouts)
    reader.start()
    try:
        while item := _wait_for_item(reader, schedule, stop, finder):
            reading_time_s = time.monotonic()
            if isinstance(item, Gap):
                yield item
            elif schedule.is_down or schedule.is_due(reading_time_s):
                yield _decode_frame(item, item.index - next_index)
                next_index = item.index + 1
            else:
                finder.show(_decode_frame(item, 0))
                continue
            schedule.advance(isinstance(item, Gap), reading_time_s, get_interval_s())
    finally:
        reader.close()
