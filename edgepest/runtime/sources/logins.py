"""Limits on failed logins. A Hikvision camera locks an account for 30 minutes after five of them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from edgepest.core.secrets import Address
from edgepest.runtime.sources.connection import (
    LOGIN_REFUSED,
    CameraConnectionError,
    ConnectionControl,
    LoginRefusedError,
)

LOCKOUT_S = 31 * 60.0
RETRY_DELAYS_S = (5.0, 5 * 60.0, LOCKOUT_S)
"""The first is short, because a camera that is starting refuses a correct password too."""
_MAX_UNDELAYED_ATTEMPTS = 2
"""With the first two retries, that makes four failed logins within LOCKOUT_S."""
_UNPROVEN_PENDING_S, _PROVEN_PENDING_S = 4.0, 0.2
"""The longest that an attempt delays others, before and after the login has worked."""


def get_login_delay_s(failure_count: int) -> float:
    """Return how long to wait after `failure_count` failed logins in a row."""
    return RETRY_DELAYS_S[min(failure_count, len(RETRY_DELAYS_S)) - 1]


class LoginLimiter:
    """Gives the sources that share a login, such as a recorder's channels, one schedule of retries."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._pending_until_s: dict[ConnectionControl, float] = {}
        self._failure_count = 0
        self._failure_time_s = 0.0
        self._is_proven = False

    def _count_allowed_attempts(self) -> int:
        if self._failure_count < _MAX_UNDELAYED_ATTEMPTS:
            return _MAX_UNDELAYED_ATTEMPTS - self._failure_count
        delay_s = get_login_delay_s(self._failure_count - _MAX_UNDELAYED_ATTEMPTS + 1)
        return int(time.monotonic() - self._failure_time_s >= delay_s)

    def _acquire(self, control: ConnectionControl) -> None:
        with self._changed:
            while allowed_count := self._count_allowed_attempts():
                now_s = time.monotonic()
                waits_s = [until_s - now_s for until_s in self._pending_until_s.values() if until_s > now_s]
                if len(waits_s) < allowed_count:
                    pending_s = _PROVEN_PENDING_S if self._is_proven else _UNPROVEN_PENDING_S
                    self._pending_until_s[control] = now_s + pending_s
                    return
                self._changed.wait(min(waits_s))
        # No login was sent, so the source asks again soon, and resumes once another has succeeded.
        raise CameraConnectionError(LOGIN_REFUSED)

    @contextmanager
    def attempt_login(self, control: ConnectionControl) -> Iterator[None]:
        """Enter only if a failure cannot cause a lockout. The block raises LoginRefusedError on one."""
        control.clear_deadline()
        self._acquire(control)
        try:
            yield
        except LoginRefusedError:
            with self._changed:
                self._failure_count += 1
                self._failure_time_s = time.monotonic()
                self._is_proven = False
            raise
        else:
            with self._changed:
                self._failure_count = 0
                self._is_proven = True
        finally:
            with self._changed:
                del self._pending_until_s[control]
                self._changed.notify_all()


_limiters: WeakValueDictionary[tuple[str, str, str], LoginLimiter] = WeakValueDictionary()


def get_login_limiter(address: Address) -> LoginLimiter:
    """Return the limiter of this host and login, whichever port and protocol `address` has."""
    if not address.has_login:
        return LoginLimiter()
    return _limiters.setdefault((address.endpoint[0], address.user, address.password), LoginLimiter())
