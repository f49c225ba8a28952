"""What all live cameras share: the schedule, deadlines and limits on failed logins."""

import threading
import time
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from types import SimpleNamespace

from edgepest.runtime.sources import logins, reader
from edgepest.runtime.sources.connection import (
    CameraConnectionError,
    ConnectionControl,
    LazyFrame,
    LoginRefusedError,
    Timeouts,
)
from edgepest.runtime.sources.frames import Frame, Gap
from edgepest.runtime.sources.live import read_live_frames


@contextmanager
def open_connection(connect, interval_s, stop, duration_s=20, stall_s=5):
    timer = threading.Timer(duration_s, stop.set)
    timer.start()
    with closing(read_live_frames(connect, Timeouts(stall_s=stall_s), lambda: interval_s, stop)) as frames:
        yield frames
        stop.set()
    timer.cancel()


def test_slow_consumer_gets_newest_frame_with_age_and_drop_count():
    resume, sent, stop = threading.Event(), threading.Event(), threading.Event()

    def connect(control):
        yield LazyFrame(lambda: 0)
        resume.wait()
        yield from (LazyFrame(lambda index=index: index) for index in range(1, 100))
        sent.set()
        stop.wait()

    with open_connection(connect, 0, stop, stall_s=0.5) as frames:
        assert next(frames).picture == 0
        resume.set()
        sent.wait()
        time.sleep(0.05)
        newest, stall = islice(frames, 2)
    assert (newest.picture, newest.dropped) == (99, 98) and newest.age_ms >= 50
    assert stall == Gap("no_signal", "the camera has stopped sending")


def test_recovered_camera_is_graded_before_its_interval():
    attempts, stop = count(), threading.Event()

    def connect(control):
        if (attempt := next(attempts)) < 2:
            raise (CameraConnectionError("starting up"), KeyError("unexpected"))[attempt]
        yield LazyFrame(lambda: "image")
        stop.wait()

    with open_connection(connect, 3600, stop) as frames:
        gap, frame = islice(frames, 2)
    assert (gap.reason, frame.picture) == ("starting up", "image")


def test_late_first_frame_is_not_followed_at_once():
    stop = threading.Event()

    def connect(control):
        time.sleep(0.5)
        while not stop.wait(0.01):
            yield LazyFrame(time.monotonic)

    with open_connection(connect, 0.4, stop) as frames:
        first, second = islice(frames, 2)
    assert second.picture - first.picture > 0.1


def test_frame_buffered_during_a_pause_is_discarded():
    attempts, stop = count(), threading.Event()

    def connect(control):
        if next(attempts):
            yield LazyFrame(lambda: "after")
            stop.wait()
        yield LazyFrame(lambda: "before")
        time.sleep(0.6)
        yield LazyFrame(lambda: "buffered")

    with open_connection(connect, 0, stop, stall_s=0.5) as frames:
        assert next(frames).picture == "before"
        time.sleep(0.7)  # the consumer is paused too, and enforces no deadline
        gap, frame = islice(frames, 2)
    assert (gap.status, frame.picture) == ("no_signal", "after")


def test_flapping_camera_keeps_to_its_interval(monkeypatch):
    monkeypatch.setattr(reader, "_MIN_RETRY_DELAY_S", 0.01)
    monkeypatch.setattr(reader, "_MAX_RETRY_DELAY_S", 0.01)
    attempts, stop = count(), threading.Event()

    def connect(control):
        if next(attempts) == 15:
            stop.set()
        yield LazyFrame(lambda: "image")
        time.sleep(0.03)

    with open_connection(connect, 600, stop) as frames:
        assert 1 <= sum(isinstance(item, Frame) for item in frames) <= 3


def test_no_30_minutes_hold_more_than_three_failed_logins_of_one_source():
    attempt_times_s = [0]
    for failure_count in range(1, 50):
        attempt_times_s.append(attempt_times_s[-1] + logins.get_login_delay_s(failure_count))
    spans_s = [last - first for first, last in zip(attempt_times_s, attempt_times_s[3:], strict=False)]
    assert min(spans_s) > 30 * 60


def test_shared_login_has_two_attempts_and_then_one_schedule(monkeypatch):
    limiter = logins.LoginLimiter()
    control = ConnectionControl(Timeouts(), threading.Event())
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr(logins, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    attempt_times_s = []
    for clock.now_s in range(2400):
        for _ in range(8):
            with suppress(CameraConnectionError), limiter.attempt_login(control):
                attempt_times_s.append(clock.now_s)
                raise LoginRefusedError
    assert attempt_times_s == [0, 0, 5, 305, 305 + 31 * 60]
