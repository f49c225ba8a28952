"""Restart a service thread's work when it raises."""

import logging
import threading
import time
import traceback
from collections.abc import Callable

from edgepest.core.backoff import Backoff
from edgepest.runtime.box import systemd

log = logging.getLogger(__name__)

MIN_RESTART_DELAY_S, MAX_RESTART_DELAY_S = 1.0, 60.0


def run_supervised(name: str, work: Callable[[], object], stop: threading.Event) -> None:
    """Call `work` until it returns or `stop` is set. A failure goes to the log and to systemd."""
    backoff = Backoff(MIN_RESTART_DELAY_S, MAX_RESTART_DELAY_S)
    failure_count = 0
    last_summary = None
    while True:
        start_time_s = time.monotonic()
        try:
            work()
            return
        except (Exception, SystemExit) as error:  # noqa: BLE001 - uvicorn exits when it cannot start
            summary = f"{type(error).__name__}: {error}"
            details = "" if summary == last_summary else f"\n{traceback.format_exc().rstrip()}"
            systemd.notify(f"STATUS=The {name} thread failed with {type(error).__name__}; see the log.")
        last_summary = summary
        failure_count += 1
        if time.monotonic() - start_time_s > MAX_RESTART_DELAY_S:
            backoff.reset()
        delay_s = backoff.get_next_delay_s()
        message = "The %s thread failed (failure %d, %s). It restarts in %g s.%s"
        log.error(message, name, failure_count, summary, delay_s, details)
        if stop.wait(delay_s):
            return


def start_supervised(name: str, work: Callable[[], object], stop: threading.Event) -> threading.Thread:
    """Start a daemon thread that does `run_supervised`."""
    thread = threading.Thread(target=run_supervised, args=(name, work, stop), name=name, daemon=True)
    thread.start()
    return thread
