"""The work loop. Each camera has a thread, and the calling thread stores what they read."""

import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial

from edgepest.core.errors import EdgepestError
from edgepest.core.reading import NOT_WATCHING, CameraReading
from edgepest.runtime.box import systemd
from edgepest.runtime.box.heat import Thermostat
from edgepest.runtime.box.hours import Hours
from edgepest.runtime.box.model_slot import ModelSlot
from edgepest.runtime.box.post import Entry, Post
from edgepest.runtime.clock import Clock
from edgepest.runtime.sources.cameras import Watching
from edgepest.runtime.sources.frames import Frame, Gap
from edgepest.runtime.store.writer import Store
from edgepest.runtime.supervision import start_supervised

STUCK_S = 60.0
_TICK_S, _GOODBYE_S, _LAST_WAIT_S = 0.5, 10.0, 5.0
_MOST_QUEUED, _MOST_UNFLUSHED = 64, 500


def _entries_for(post: Post, frame: Frame | Gap) -> list[Entry]:
    try:
        return list(post.read(frame))
    except Exception as error:
        # A restart may mend a back end, but would only meet the same photo again.
        if isinstance(error, EdgepestError) or not frame.origin:
            raise
        return list(
            post.read(Gap("unreadable", f"grading it failed with {type(error).__name__}", frame.origin))
        )


class Monitor:
    def __init__(
        self,
        posts: Sequence[Post],
        slots: Sequence[ModelSlot],
        store: Store,
        clock: Clock,
        thermostat: Thermostat,
        flush_s: float,
    ) -> None:
        self.posts, self.slots, self.store = posts, slots, store
        self.clock, self.thermostat, self._flush_s = clock, thermostat, flush_s
        self._stop, self._asked_to_stop = threading.Event(), False
        self._entries: queue.Queue[Entry | BaseException | None] = queue.Queue(_MOST_QUEUED)
        self._grading_since = dict.fromkeys(posts, math.inf)
        self.listeners: list[Callable[[CameraReading], None]] = []
        """Each is told of every reading once it is stored."""
        self._threads: list[threading.Thread] = []

    def is_busy(self) -> bool:
        """After `run`: whether a model is still loading or grading."""
        end = time.monotonic() + _LAST_WAIT_S
        for thread in self._threads:
            thread.join(max(0, end - time.monotonic()))
        return any(thread.is_alive() for thread in self._threads)

    def stop(self) -> None:
        """Takes no lock, so that a signal handler may call it."""
        self._asked_to_stop = True

    def _frames(self, post: Post) -> Iterator[Frame | Gap]:
        """Outside its hours a live camera is disconnected, to save power."""
        was_stored = partial(self.store.has_file, post.name)
        watching = Watching(self._stop, self.thermostat.pace, was_stored, post.finder, post.is_reported_down)
        timed = post.camera.kind == "live" and post.settings.active_hours
        hours = Hours.parse(timed) if timed else None
        while not self._stop.is_set():
            if not hours or hours.include(self.clock.now()):
                with closing(post.camera.frames(watching)) as frames:
                    for frame in frames:
                        if self._stop.is_set() or (hours and not hours.include(self.clock.now())):
                            break
                        yield frame
                    else:
                        return
            elif hours:
                yield Gap("inactive", "it is outside the camera's active hours")
                while not hours.include(self.clock.now()) and not self._stop.wait(_TICK_S * 4):
                    pass

    def _watch(self, post: Post) -> None:
        try:
            for frame in self._frames(post):
                self._grading_since[post] = time.monotonic()
                for entry in _entries_for(post, frame):
                    self._entries.put(entry)
                self._grading_since[post] = math.inf
                del frame  # or each camera would hold a whole picture until its next
            for entry in post.release():
                self._entries.put(entry)
        except BaseException as error:  # noqa: BLE001 - the loop raises it, so that the service restarts
            self._entries.put(error)
        finally:
            self._entries.put(None)

    def _report(self, stored: list[CameraReading]) -> None:
        for reading, listener in itertools.product(stored, self.listeners):
            listener(reading)

    def _loop(self, end: float) -> None:
        watching, flushed_at, ticked_at = len(self.posts), -math.inf, -math.inf
        statuses: dict[str, bool] = {}
        while watching:
            now, urgent = time.monotonic(), False
            if not self._stop.is_set() and (self._asked_to_stop or now >= end):
                systemd.notify("STOPPING=1")
                self._stop.set()
                end = now + _GOODBYE_S
            elif now >= end:
                return
            with suppress(queue.Empty):
                entry = self._entries.get(timeout=_TICK_S)
                if isinstance(entry, BaseException):
                    raise entry
                if entry is None:
                    watching -= 1
                else:
                    self.store.add(entry.reading, entry.jpeg, entry.file_keys, entry.plain_jpeg)
                    down = entry.reading.status in NOT_WATCHING
                    urgent, statuses[entry.reading.camera] = statuses.get(entry.reading.camera) != down, down
            now = time.monotonic()
            wait_s = min(self._flush_s, _TICK_S) if self.store.waiting >= _MOST_UNFLUSHED else self._flush_s
            if self.store.waiting and (urgent or now - flushed_at >= wait_s):
                flushed_at = now
                self._report(self.store.flush())
            if now - ticked_at >= 1:
                ticked_at = now
                self.thermostat.update(now)
                if all(now - max(s, post.answered_at_s) < STUCK_S for post, s in self._grading_since.items()):
                    systemd.notify("WATCHDOG=1")

    def run(self, on_stored: Callable[[CameraReading], None], seconds: float | None = None) -> None:
        """Until every camera has ended, the time is up, or `stop`. Readings are reported once stored."""
        self.listeners.append(on_stored)
        self.thermostat.update(time.monotonic())
        for post in self.posts:
            self._threads.append(threading.Thread(target=self._watch, args=[post], daemon=True))
            self._threads[-1].start()
        for slot in self.slots:
            self._threads.append(
                start_supervised("model reload", partial(slot.follow, self._stop), self._stop)
            )
        systemd.notify("READY=1")
        try:
            self._loop(time.monotonic() + (seconds or math.inf))
        finally:
            self._stop.set()
            last = self.store.flush()
        self._report(last)
