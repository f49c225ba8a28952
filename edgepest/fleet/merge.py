"""Work on a hub's store by hand: add one that was carried in, or retire a box."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.fleet.hub import mark_as_hub
from edgepest.fleet.visits import presences
from edgepest.runtime.store import pictures, reviews
from edgepest.runtime.store.reader import database_in, facts, opened, stored_readings
from edgepest.runtime.store.series import ROSTER, all_series
from edgepest.runtime.store.writer import Store

_AT_ONCE = 5000


def _count(store: Path) -> int:
    with opened(store) as connection:
        return int(connection.execute("SELECT count(*) FROM readings").fetchone()[0])


def _flush(into: Store) -> None:
    into.flush()
    if into.waiting or into.facts:
        raise BadInput(f"{into.folder} takes no more readings. Make room on its disk, and merge again.")


def merge(carried: Path, into: Store) -> tuple[int, int]:
    """How many readings it has, and how many of those were new. It is not changed."""
    folder, before, count = database_in(carried).parent, _count(into.folder), 0
    if folder.samefile(into.folder):
        raise BadInput(f"{carried} is the hub's own store. Name the one that was carried in.")
    mark_as_hub(into)
    for count, reading in enumerate(stored_readings(carried), 1):
        jpeg = plain = None
        if reading.evidence and not into.has_picture(reading.id):
            with suppress(OSError):
                jpeg, unmarked = (
                    (folder / reading.evidence).read_bytes(),
                    pictures.plain(folder, reading.evidence),
                )
                plain = None if unmarked == folder / reading.evidence else unmarked.read_bytes()
        into.add(replace(reading, evidence=None) if reading.evidence else reading, jpeg, plain_jpeg=plain)
        if not count % _AT_ONCE:
            _flush(into)
    with opened(carried) as connection, opened(into.folder) as own:
        rosters = facts(connection, ROSTER) | facts(own, ROSTER)
        into.facts |= {(ROSTER, box): roster for box, roster in rosters.items()}
        reviewed = [(review, review.picture_in(carried)) for review in reviews.reviews_in(connection)]
    _flush(into)
    reviews.record(into.folder, [pair for pair in reviewed if pair[1].is_file()], only_newer=True)
    return count, max(0, _count(into.folder) - before)


def retire(box: str, store: Store) -> None:
    """Its readings stay. If it is heard from again, it is back."""
    with opened(store.folder) as connection:
        known = sorted({*(one.latest.box for one in all_series(connection)), *presences(connection)})
    if box not in known:
        raise BadInput(f"There is no box '{box}'. The boxes are: {', '.join(known) or 'none yet'}.")
    store.facts[ROSTER, box] = "[]"
    _flush(store)
