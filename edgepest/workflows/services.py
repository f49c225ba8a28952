"""What runs beside a monitor or a hub: the page, alerts and MQTT. Each loads only if it is set."""

import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgepest.core.errors import BadInput, EdgepestError
from edgepest.fleet import need
from edgepest.fleet.config import Links, PageConfig
from edgepest.runtime.box.monitor import Monitor
from edgepest.runtime.store.reader import facts, opened
from edgepest.runtime.store.schema import HUB
from edgepest.runtime.store.series import ROSTER, Roster, all_series
from edgepest.runtime.supervision import start_supervised
from edgepest.web.site import Site
from edgepest.workflows.referred import broker_from, resolve_webhook

if TYPE_CHECKING:
    from edgepest.fleet.link import Link

log = logging.getLogger(__name__)

_JUDGE_EVERY_S = (0.5, 10)
"""At most and at least this often. Between them it is a tenth of the shortest rule's time."""
_BROKER_PATIENCE_S = 5


@contextmanager
def page(site: Site, settings: PageConfig) -> Iterator[None]:
    from edgepest.web import guard
    from edgepest.web.app import serving

    with serving(site, settings) as url:
        log.info("The page is at %s", url)
        if guard.TOKEN_VARIABLE not in os.environ and not guard.is_loopback(settings.host.strip("[]")):
            log.info("It asks for the token in %s.", site.store / guard.TOKEN_FILE)
        yield


@contextmanager
def alerting(
    links: Links, file: Path | None, store: Path, link: "Link | None", topic: str, is_hub: bool
) -> Iterator[None]:
    from edgepest.fleet.alerts import Alerts
    from edgepest.fleet.rules import Scene
    from edgepest.fleet.visits import presences

    def publish(payload: bytes) -> bool:
        return bool(link and link.is_up and link.delivers(topic, payload, _BROKER_PATIENCE_S))

    rules = [resolve_webhook(file, rule) for rule in links.alert]
    alerts = Alerts(rules, store, publish if link else None)
    stop = threading.Event()
    every_s = min(max(min(rule.for_s for rule in links.alert) / 10, _JUDGE_EVERY_S[0]), _JUDGE_EVERY_S[1])

    def work() -> None:
        judged_at_s = time.monotonic()
        while not stop.wait(every_s):
            with suppress(EdgepestError), opened(store) as connection:  # its writer says what is wrong
                now, broker_is_up = datetime.now(timezone.utc), link.is_up if link and is_hub else None
                scene = Scene(
                    all_series(connection), presences(connection), now, links.threshold, broker_is_up
                )
                alerts.judge(scene, time.monotonic() - judged_at_s)
            judged_at_s = time.monotonic()
            alerts.deliver()
        alerts.save()

    thread = start_supervised("alert", work, stop)
    try:
        yield
    finally:
        stop.set()
        thread.join(2)


def _roster(monitor: Monitor) -> Roster:
    places = ((post, post.settings.field or "", post.settings.plot or "") for post in monitor.posts)
    return [(post.name, series, field, plot) for post, field, plot in places for series in post.slots]


def _note_roster(monitor: Monitor, box: str) -> None:
    """What else the store holds is retired, also under an earlier name of the box."""
    with suppress(EdgepestError), opened(monitor.store.folder) as connection:
        if not facts(connection, HUB):
            monitor.store.facts |= {(ROSTER, one.latest.box): "[]" for one in all_series(connection)}
    monitor.store.facts[ROSTER, box] = json.dumps(_roster(monitor))


def _health(monitor: Monitor) -> dict[str, Any]:
    now = monitor.clock.now()
    return {
        "roster": _roster(monitor),
        "boot_id": monitor.clock.boot_id,
        "monotonic_s": round(now.monotonic_s, 1),
        "free_mb": round(shutil.disk_usage(monitor.store.folder).free / 1e6),
        "unstored": monitor.store.lost + (monitor.store.waiting if monitor.store.trouble else 0),
        "temperature_c": monitor.thermostat.temperature_c,
        "hot": monitor.thermostat.hot,
        "clock_trusted": now.trusted,
    }


@contextmanager
def around(monitor: Monitor, box: str, links: Links, file: Path | None) -> Iterator[None]:
    graders = {name: partial(post.grader, name) for post in monitor.posts[::-1] for name in post.slots}
    scales = [
        (m.task, m.labels) for post in monitor.posts for m in (post.grader(s).manifest for s in post.slots)
    ]
    for threshold in (links.threshold, *(rule.at_least for rule in links.alert)):
        need.require_applies(threshold, scales)
    if any(post.camera.kind != "file" for post in monitor.posts):  # a video is an errand, and retires nothing
        _note_roster(monitor, box)
    link, topic = None, ""
    with ExitStack() as stack:
        if links.page:
            for post in monitor.posts:
                post.sightings = {}
            try:
                site = Site(monitor.store.folder, links.threshold, graders, box, monitor.posts)
                stack.enter_context(page(site, links.page))
            except (BadInput, OSError) as error:
                if not file:
                    raise
                log.warning("%s Grading goes on without the page.", error)  # nobody is there to mend it
        if links.mqtt:
            from edgepest.fleet import messages
            from edgepest.fleet.outbox import Outbox

            posts, broker = {post.name: post for post in monitor.posts}, broker_from(file, links.mqtt)
            outbox = Outbox(
                box,
                monitor.store.folder,
                broker,
                links.mqtt,
                partial(_health, monitor),
                lambda name: posts[name].lapse_s(),
            )
            monitor.listeners.append(outbox.stored)
            outbox.start()
            stack.callback(outbox.close)
            link, topic = outbox.link, messages.topic(box, "alert")
        if links.alert:
            stack.enter_context(alerting(links, file, monitor.store.folder, link, topic, is_hub=False))
        yield
