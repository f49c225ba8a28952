"""Send a box's readings to the broker. The store is the outbox, and a small file says how far it has got."""

import math
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from edgepest.core import disk, images
from edgepest.core.errors import EdgepestError
from edgepest.core.reading import CameraReading
from edgepest.fleet import home_assistant
from edgepest.fleet.config import MqttConfig
from edgepest.fleet.link import Broker, Link
from edgepest.fleet.messages import BATCH, OFFLINE, ONLINE, Request, encoded, level, picture_message, topic
from edgepest.runtime.store import pictures, schema
from edgepest.runtime.store.reader import facts, last_sequence, opened
from edgepest.runtime.supervision import start_supervised

_MARK = "outbox.sealed"
_WINDOW, _PICTURE_SIDE = 100, 1280
_HEALTH_EVERY_S, _MARK_EVERY_S, _GOODBYE_S = 60, 300, 5
_FRESH_S = 5


def _small(path: Path) -> bytes:
    if max(images.upright_size(jpeg := images.read_bytes(path))) <= _PICTURE_SIDE:
        return jpeg
    return images.encode_jpeg(images.within(images.decode(jpeg), _PICTURE_SIDE), 80)


class Outbox:
    def __init__(
        self,
        box: str,
        store: Path,
        broker: Broker,
        settings: MqttConfig,
        health: Callable[[], Mapping[str, Any]],
        lapse_s: Callable[[str], float],
    ) -> None:
        """Make it before the store takes a reading. `lapse_s` is by camera."""
        self._box, self._store, self._settings, self._health, self._lapse_s = (
            box,
            store,
            settings,
            health,
            lapse_s,
        )
        self._wake, self._stop = threading.Event(), threading.Event()
        self._requests: queue.Queue[Request] = queue.Queue(4)
        self._news: dict[tuple[str, str], tuple[CameraReading, float]] = {}
        self._announced: dict[tuple[str, str], object] = {}
        self._greeted, self._health_at_s, self._marked_at_s = 0, -math.inf, time.monotonic()
        self._id, _, sent = (disk.read_sealed(store / _MARK) or b"").decode().partition(" ")
        self._sent = self._published = self._newest = int(sent or 0)
        with suppress(EdgepestError):
            self._rows(0, 0)
        self._mark()
        will = topic(box, "available"), OFFLINE
        self.link = Link(
            broker, f"edgepest-{self._id}-{level(box)[:64]}", [topic(box, "request")], self._asked, will
        )

    def start(self) -> None:
        self.link.start()
        self._thread = start_supervised("outbox", self._run, self._stop)

    def stored(self, reading: CameraReading) -> None:
        self._news[reading.camera, reading.series] = reading, time.monotonic()
        self._wake.set()

    def _asked(self, _: str, payload: bytes, retained: bool) -> None:
        with suppress(ValidationError, queue.Full):
            self._requests.put_nowait(Request.model_validate_json(payload))
            self._wake.set()

    def _rows(self, after: int, most: int) -> list[tuple[int, CameraReading]]:
        with opened(self._store) as connection:
            select_list = schema.build_select_list(connection)
            query = (
                f"SELECT sequence, {select_list} FROM readings WHERE sequence > ? ORDER BY sequence LIMIT ?"
            )
            self._newest = last_sequence(connection)
            if (store_id := facts(connection, "store")["id"]) != self._id:  # the old one was set aside
                self._id, self._sent, self._published, after = store_id, 0, 0, 0
            if self._sent > self._newest:  # the store was restored from a copy
                self._sent = self._published = self._newest
            rows = connection.execute(query, (after, most)).fetchall()
        # What a power cut took back would have its sequence used again, and a hub would not miss the second.
        if rows:
            with suppress(FileNotFoundError):
                disk.sync(self._store / f"{schema.FILE}-wal")
        return [
            (row[0], replace(schema.from_row(row[1:]), box=self._box)) for row in rows
        ]  # it may be renamed

    def _send_picture(self, reading: CameraReading) -> None:
        if reading.evidence and self._settings.pictures:
            with suppress(EdgepestError):  # it may have been deleted
                paths = dict.fromkeys(
                    [self._store / reading.evidence, pictures.plain(self._store, reading.evidence)]
                )
                self.link.publish(topic(self._box, "picture"), picture_message(reading, *map(_small, paths)))

    def _answer(self, request: Request) -> None:
        """A broker can lose what it has taken, so a hub asks for what it lacks."""
        rows = [row for row in self._rows(request.after, BATCH) if row[0] <= self._sent]
        if request.store != self._id:
            return
        ends = {"through": rows[-1][0] if len(rows) == BATCH else self._sent, "sent": self._sent}
        batch = {**request.model_dump(), **ends, "readings": [reading.to_dict() for _, reading in rows]}
        for _, reading in rows:
            self._send_picture(reading)
        self.link.publish(topic(self._box, "batch"), encoded(batch))

    def _send_states(self) -> None:
        for key in list(self._news):
            reading, at_s = self._news.pop(key)
            form = (self._greeted, reading.task, self._lapse_s(reading.camera))
            if self._announced.get(key) != form:
                self._announced[key] = form
                for announcement in home_assistant.announcements(reading, form[2]):
                    self.link.publish(*announcement, retain=True)
            if time.monotonic() - at_s < _FRESH_S:
                self.link.publish(*home_assistant.state(reading))

    def _send_health(self) -> None:
        own = {"store": self._id, "sent": self._sent, "waiting": self._newest - self._sent}
        self.link.publish(topic(self._box, "health"), encoded({**own, **self._health()}), retain=True)
        self._health_at_s = time.monotonic()

    def _turn(self) -> bool:
        """With all before it taken by the broker. Returns whether it sent readings."""
        backlog, self._sent = self._published - self._sent >= _WINDOW, self._published
        rows = self._rows(self._sent, _WINDOW)
        if self._greeted != self.link.connections:
            self._greeted, self._health_at_s = self.link.connections, -math.inf
            self.link.publish(topic(self._box, "available"), ONLINE, retain=True)
        if backlog and len(rows) < _WINDOW:  # so that a hub soon learns whether it has the end
            self._health_at_s = time.monotonic() + 1 - _HEALTH_EVERY_S
        if time.monotonic() - self._health_at_s > _HEALTH_EVERY_S:
            self._send_health()
        if self._settings.home_assistant:
            self._send_states()
        with suppress(queue.Empty):
            self._answer(self._requests.get_nowait())
        for sequence, reading in rows:
            fields = {**reading.to_dict(), "store": self._id, "sequence": sequence}
            self.link.publish(topic(self._box, reading.camera, "reading"), encoded(fields))
            self._published = sequence  # only now, so that a restarted thread skips no reading
            self._send_picture(reading)
        return bool(rows)

    def _mark(self) -> None:
        """Seldom, to spare the card. What is sent twice is known by its id."""
        self._marked_at_s = time.monotonic()
        with suppress(OSError):
            disk.write_sealed(self._store / _MARK, f"{self._id} {self._sent}".encode())

    def _run(self) -> None:
        behind = True
        while True:
            behind = self._wake.wait(0 if behind and self.link.is_up else 1) or behind
            self._wake.clear()
            due = (
                self._greeted != self.link.connections
                or time.monotonic() - self._health_at_s > _HEALTH_EVERY_S
            )
            if self.link.is_up and (behind or due) and self.link.settled(1):
                behind = False
                with suppress(EdgepestError, OSError):  # the monitor says what is wrong with the store
                    behind = self._turn() or not self._requests.empty()
            if time.monotonic() - self._marked_at_s > _MARK_EVERY_S:
                self._mark()
            if self._stop.is_set() and not (self.link.is_up and (behind or self._wake.is_set())):
                return

    def close(self) -> None:
        """What cannot be sent in a few seconds waits for the next start."""
        self._stop.set()
        self._wake.set()
        self._thread.join(_GOODBYE_S)
        if self.link.is_up:
            with suppress(OSError):
                self._send_health()
            self.link.publish(topic(self._box, "available"), OFFLINE, retain=True)
            self.link.settled(1)
        self._mark()
        self.link.close()
