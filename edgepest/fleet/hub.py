"""Take many boxes' messages into one store, each reading once, and ask for those that the broker lost."""

import json
import logging
import queue
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from urllib.parse import unquote

from edgepest.core.reading import CameraReading
from edgepest.fleet import messages, visits
from edgepest.fleet.link import Broker, Link
from edgepest.fleet.messages import ROOT, Batch, Health, Picture, Place, Sent, encoded, topic
from edgepest.fleet.visits import Presence
from edgepest.runtime.clock import iso
from edgepest.runtime.store.reader import facts, opened
from edgepest.runtime.store.schema import HUB
from edgepest.runtime.store.series import ROSTER
from edgepest.runtime.store.writer import Store

log = logging.getLogger(__name__)

_TOPICS = [f"{ROOT}/+/{end}" for end in ("+/reading", "picture", "batch", "health", "available")]
_CURSOR, DROPPED = "cursor", (HUB, "dropped")
_CLOCK_SLACK_S, _QUEUE_DRAINED_S = 300, 5
_FLUSH_S, _FLUSH_ROWS, _MOST_QUEUED = 0.5, 4000, 500
_SETTLE_S, _ASK_AGAIN_S, _MOST_ASKED = 2, 10, 4
_MOST_AHEAD, _NOTE_EVERY_S = 50_000, 20


@dataclass
class _Source:
    """One box's store."""

    box: str
    store: str
    through: int
    """The hub has every reading up to this sequence."""
    sent: int = 0
    ahead: set[int] = field(default_factory=set)
    ask_at_s: float = 0
    asked: bool = False

    def got(self, sequence: int) -> None:
        self.sent = max(self.sent, sequence)
        if sequence > self.through and (len(self.ahead) < _MOST_AHEAD or sequence == self.through + 1):
            self.ahead.add(sequence)
        if not self.asked:  # while readings pour in, the missing ones may be among them
            self.ask_at_s = min(self.ask_at_s or float("inf"), time.monotonic() + _SETTLE_S)
        self.advance(self.through)

    def advance(self, through: int) -> None:
        if through > self.through:
            self.through, self.ahead = through, {sequence for sequence in self.ahead if sequence > through}
        while self.through + 1 in self.ahead:
            self.through += 1
            self.ahead.remove(self.through)
        if self.through >= self.sent and not self.asked:
            self.ask_at_s = 0


def mark_as_hub(store: Store) -> None:
    store.facts[HUB, "gathers"] = "yes"
    store.flush()


class Hub:
    def __init__(self, store: Store, broker: Broker) -> None:
        with opened(store.folder) as connection:
            self._cursors, self._boxes = facts(connection, _CURSOR), visits.presences(connection)
            name, self._rosters = facts(connection, "store")["id"], facts(connection, ROSTER)
            self.dropped = int(facts(connection, HUB).get("dropped", 0))
        mark_as_hub(store)
        self._booted_unix_s: dict[tuple[str, str], float] = {}
        self._displaced: set[tuple[str, str]] = set()
        self._store, self._sources = store, dict[tuple[str, str], _Source]()
        self._inbox: queue.Queue[tuple[str, bytes, bool]] = queue.Queue(_MOST_QUEUED)
        self._warned_at_s = -float("inf")
        self.link = Link(broker, f"edgepest-hub-{name}", _TOPICS, lambda *message: self._inbox.put(message))

    def _source(self, box: str, store: str) -> _Source:
        if (box, store) not in self._sources:
            self._sources[box, store] = _Source(box, store, int(self._cursors.get(topic(box, store), 0)))
        return self._sources[box, store]

    def _add(self, box: str, reading: CameraReading, picture: Picture | None = None) -> None:
        if reading.box != box:  # a broker's access rules go by topic
            raise ValueError("the reading is another box's")
        booted_s = None if reading.clock_trusted else self._booted_unix_s.get((box, reading.boot_id))
        if booted_s and abs((unix_s := booted_s + reading.monotonic_s) - reading.unix_s) > _CLOCK_SLACK_S:
            reading = replace(reading, time=iso(datetime.fromtimestamp(unix_s, timezone.utc)))
        if picture and not self._store.has_picture(reading.id):
            self._store.add(reading, picture.jpeg, plain_jpeg=picture.plain_jpeg)
        else:
            self._store.add(reading)

    def _take_health(self, box: str, health: Health, retained: bool) -> None:
        source = self._source(box, health.store)
        if retained:  # it may be a minute old, so the box is asked whatever it says
            source.sent = max(source.sent, health.sent, source.through + 1)
        else:  # a store that was restored from a copy has gone back
            source.sent, source.through = health.sent, min(source.through, health.sent)
        source.got(0)
        if health.roster is not None and not (retained and box in self._rosters):
            self._rosters[box] = self._store.facts[ROSTER, box] = json.dumps(health.roster)
        # Only a message that has not waited says when a box with no clock booted.
        if health.boot_id and not retained and self.link.up_for_s > _QUEUE_DRAINED_S:
            boot, booted_s = (box, health.boot_id), time.time() - health.monotonic_s
            self._booted_unix_s[boot] = min(self._booted_unix_s.get(boot, booted_s), booted_s)

    def _take_batch(self, box: str, batch: Batch) -> None:
        for fields in batch.readings:
            try:
                self._add(box, Sent.model_validate(fields).root)
            except ValueError:  # or one bad reading would be asked for without end
                self._drop(topic(box, "batch"))
        source = self._source(box, batch.store)
        source.asked, source.ask_at_s, source.sent = False, time.monotonic(), batch.sent
        if batch.after <= source.through:
            source.advance(batch.through)

    def _take(self, name: str, payload: bytes, retained: bool) -> None:
        if len(payload) > messages.MOST_BYTES:
            raise ValueError("it is too large")
        _, box, *_, kind = map(unquote, name.split("/"))
        if not payload and kind in ("health", "available"):  # a retained one was cleared
            return
        known = self._boxes.get(box) or Presence()
        online, health, doubled_s = known.online, known.health, known.doubled_unix_s
        if kind == "reading":
            place = Place.model_validate_json(payload)
            self._add(box, Sent.model_validate_json(payload).root)
            if place.store:
                self._source(box, place.store).got(place.sequence)
        elif kind == "picture":
            picture = Picture.model_validate_json(payload)
            self._add(box, picture.reading, picture)
        elif kind == "batch":
            self._take_batch(box, Batch.model_validate_json(payload))
        elif kind == "health":
            self._take_health(box, health := Health.model_validate_json(payload), retained)
            if known.health and known.health.store != health.store and not retained:
                self._displaced.add((box, known.health.store))  # a replaced one never comes back
                doubled_s = time.time() if (box, health.store) in self._displaced else doubled_s
        elif payload in (messages.ONLINE, messages.OFFLINE):
            online = payload == messages.ONLINE
        else:
            raise ValueError("it is neither online nor offline")
        now = known.heard_unix_s if retained or not online else time.time()
        if (online, health) != (known.online, known.health) or now - known.heard_unix_s > _NOTE_EVERY_S:
            self._boxes[box] = Presence(
                online=online, heard_unix_s=now, health=health, doubled_unix_s=doubled_s
            )
            self._store.facts[visits.BOX, box] = self._boxes[box].model_dump_json()

    def _drop(self, name: str) -> None:
        self.dropped += 1
        self._store.facts[DROPPED] = str(self.dropped)
        if time.monotonic() - self._warned_at_s > 60:
            self._warned_at_s = time.monotonic()
            log.warning("Dropped a malformed message on %.200r; %d in all.", name, self.dropped)

    def _ask(self) -> None:
        now, sources = time.monotonic(), self._sources.values()
        free = _MOST_ASKED - sum(source.asked and source.ask_at_s > now for source in sources)
        due = [s for s in sources if 0 < s.ask_at_s <= now and self._is_current(s)]
        for source in sorted(due, key=lambda source: source.ask_at_s)[: max(0, free)]:
            source.asked, source.ask_at_s = True, now + _ASK_AGAIN_S
            self.link.publish(
                topic(source.box, "request"), encoded({"store": source.store, "after": source.through})
            )

    def _is_current(self, source: _Source) -> bool:
        known = self._boxes.get(source.box)
        return bool(known and known.online and known.health and known.health.store == source.store)

    def _flush(self) -> None:
        for source in self._sources.values():
            if self._cursors.get(key := topic(source.box, source.store)) != str(source.through):
                self._cursors[key] = self._store.facts[_CURSOR, key] = str(source.through)
        if self._store.waiting or self._store.facts:
            self._store.flush()

    def turn(self) -> None:
        """Work for a moment, and store what came. On a full disk it stops taking; the boxes keep theirs."""
        end = time.monotonic() + _FLUSH_S
        while (left_s := end - time.monotonic()) > 0 and self._store.waiting < _FLUSH_ROWS:
            with suppress(queue.Empty):
                name, payload, retained = self._inbox.get(timeout=left_s)
                try:
                    self._take(name, payload, retained)
                except ValueError:
                    self._drop(name)
                if name.endswith("/batch") and self.link.is_up:
                    self._ask()
        self._flush()
        if self._store.waiting:
            time.sleep(_FLUSH_S)
        elif self.link.is_up:
            self._ask()
