"""What one connection to a live camera yields and raises, and how its deadline is kept."""

import math
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass

from edgepest.core.images import Pixels
from edgepest.runtime.sources.frames import Gap

NO_ANSWER = "the camera does not answer"
LOGIN_REFUSED = "the camera refused the user name or password"
STALLED = "the camera has stopped sending"


class CameraConnectionError(Exception):
    """The message is a reading's `reason`, so it never holds the URL."""


class LoginRefusedError(CameraConnectionError):
    """The camera has counted a failed login, and may lock the account after a few more."""

    def __init__(self, reason: str = LOGIN_REFUSED) -> None:
        super().__init__(reason)


@dataclass(frozen=True)
class Timeouts:
    first_frame_s: float = 12.0
    """For a snapshot, and for the first packet of a stream, which may not come before a keyframe."""
    stall_s: float = 5.0
    """Between two frames of a stream."""


@dataclass(frozen=True)
class LazyFrame:
    """A frame whose decoding is deferred, since most are never graded."""

    decode: Callable[[], Pixels]
    is_keyframe: bool = True
    """False if earlier frames must be decoded first."""


class ConnectionControl:
    """The state that one connection shares with the thread that consumes its frames."""

    def __init__(self, timeouts: Timeouts, frame_requested: threading.Event) -> None:
        self.timeouts = timeouts
        self.frame_requested = frame_requested
        """Set while the consumer waits for a frame."""
        self.is_cancelled = False
        self.on_cancel: Callable[[], None] | None = None
        """Unblocks the connection's read. It is called from another thread, and must not block."""
        self.close_timeout_s = 1.0
        self.set_deadline(timeouts.first_frame_s, NO_ANSWER)

    def set_deadline(self, timeout_s: float, reason: str) -> None:
        """Fail with `reason` unless the next item comes within `timeout_s`, however many bytes arrive."""
        self.timeout_reason = reason
        self._deadline_s = time.monotonic() + timeout_s

    def clear_deadline(self) -> None:
        self._deadline_s = math.inf

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline_s

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.on_cancel:
            self.on_cancel()


Connection = Generator[LazyFrame | Gap | None, None, None]
"""None means that data arrived and holds no frame to grade, as before a stream's first keyframe."""
Connect = Callable[[ConnectionControl], Connection]
