"""The thread that receives a live camera: it keeps only the newest frame, and reconnects for ever."""

import logging
import threading
import time
from contextlib import closing
from dataclasses import dataclass

from edgepest.core.backoff import Backoff
from edgepest.runtime.sources.connection import (
    STALLED,
    CameraConnectionError,
    Connect,
    ConnectionControl,
    LazyFrame,
    LoginRefusedError,
    Timeouts,
)
from edgepest.runtime.sources.frames import Gap
from edgepest.runtime.sources.logins import get_login_delay_s

log = logging.getLogger(__name__)

_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 0.25, 3.0
_MAX_FRAME_AGE_S = 1.0


@dataclass(frozen=True)
class ReceivedFrame:
    frame: LazyFrame
    arrival_time_s: float
    index: int
    """Among all frames of the camera."""


class CameraReader:
    """The consumer holds `changed` while it uses anything but `start` and `close`."""

    def __init__(self, connect: Connect, timeouts: Timeouts) -> None:
        self.changed = threading.Condition()
        self.error: Gap | None = None
        """Why there are no frames now."""
        self.healthy_since_s = time.monotonic()
        self._connect = connect
        self._timeouts = timeouts
        self._closed = threading.Event()
        self._frame_requested = threading.Event()
        self._control = ConnectionControl(timeouts, self._frame_requested)
        self._new_error: Gap | None = None
        self._newest_frame: ReceivedFrame | None = None
        self._newest_keyframe: ReceivedFrame | None = None
        self._frame_count = 0
        self._failed_login_count = 0
        self._thread = threading.Thread(target=self._run, name="camera reader", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        with self.changed:
            self._closed.set()
            self._control.cancel()
        self._thread.join(self._control.close_timeout_s)

    def enforce_deadline(self) -> None:
        """Report and cancel a connection that is overdue. Its own thread may be blocked in a driver."""
        if self._control.is_overdue and not self._control.is_cancelled:
            self._record_error(Gap("no_signal", self._control.timeout_reason))
            self._control.cancel()

    def pop_new_error(self) -> Gap | None:
        """Return the error that began the last outage, once, even if the outage has ended."""
        new_error, self._new_error = self._new_error, None
        return new_error

    def request_frame(self, keyframe_only: bool) -> ReceivedFrame | None:
        """Return the newest frame if it is recent. Otherwise request one, which notifies `changed`."""
        received = self._newest_keyframe if keyframe_only else self._newest_frame
        if not received or time.monotonic() - received.arrival_time_s > _MAX_FRAME_AGE_S:
            self._frame_requested.set()
            return None
        return received

    def discard_frames(self) -> None:
        self._newest_frame = self._newest_keyframe = None

    def _record_error(self, error: Gap) -> None:
        if not self.error:
            self._new_error = error
        self.error = error
        self.discard_frames()
        self.changed.notify()

    def _record_frame(self, frame: LazyFrame) -> None:
        now_s = time.monotonic()
        self._newest_frame = ReceivedFrame(frame, now_s, self._frame_count)
        if frame.is_keyframe:
            self._newest_keyframe = self._newest_frame
        self._frame_count += 1
        if self.error or self._frame_requested.is_set():  # waking a thread for each frame costs battery
            self.changed.notify()
        if self.error:
            self.error = None
            self.healthy_since_s = now_s
        self._frame_requested.clear()

    def _receive(self, control: ConnectionControl) -> None:
        with closing(self._connect(control)) as connection:
            for item in connection:
                with self.changed:
                    # After this process was suspended, the socket's buffer holds frames as old as the pause.
                    self.enforce_deadline()
                    if control.is_cancelled:
                        return
                    control.set_deadline(self._timeouts.stall_s, STALLED)
                    self._failed_login_count = 0
                    if isinstance(item, Gap):
                        self._record_error(item)
                    elif item:
                        self._record_frame(item)

    def _run_connection(self) -> CameraConnectionError:
        """Return the error that ended the connection."""
        try:
            self._receive(self._control)
        except CameraConnectionError as error:
            return error
        except Exception as error:  # an unexpected error in a driver must not end a camera for the season
            log.debug("A camera's reader failed.", exc_info=True)
            return CameraConnectionError(f"reading it failed with {type(error).__name__}")
        return CameraConnectionError("the stream ended")

    def _run(self) -> None:
        backoff = Backoff(_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)
        while True:
            start_time_s = time.monotonic()
            error = self._run_connection()
            with self.changed:
                self._control.clear_deadline()
                if not self._control.is_cancelled:
                    self._record_error(Gap("no_signal", str(error)))
            if time.monotonic() - start_time_s > _MAX_RETRY_DELAY_S:
                backoff.reset()
            if isinstance(error, LoginRefusedError):
                self._failed_login_count += 1
                delay_s = get_login_delay_s(self._failed_login_count)
            else:
                delay_s = backoff.get_next_delay_s()
            del error  # its traceback holds the connection's buffers
            self._closed.wait(delay_s)
            with self.changed:
                if self._closed.is_set():
                    return
                self._control = ConnectionControl(self._timeouts, self._frame_requested)
