"""Tell of each episode once, and of its end. What is open or unsent is kept on the disk."""

import json
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from edgepest.core import disk
from edgepest.core.backoff import Backoff
from edgepest.fleet.config import Rule
from edgepest.fleet.messages import encoded
from edgepest.fleet.rules import Finding, Scene, findings
from edgepest.fleet.webhook import post_alert
from edgepest.runtime.clock import iso

log = logging.getLogger(__name__)

_FILE = "alerts.sealed"
_MOST_UNSENT, _SAVE_EVERY_S = 1000, 300
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2, 300
Way = Literal["webhook", "mqtt"]


class _Kept(BaseModel):
    format_version: Literal[1] = 1
    episodes: dict[str, str] = {}
    """The id of each that is open, by rule and subject."""
    held_s: dict[str, float] = {}
    """How long each change has been seen that has not yet been told."""
    unsent: list[tuple[Way, dict[str, Any]]] = []


class Alerts:
    """`publish` says whether the broker took the message."""

    def __init__(self, rules: Sequence[Rule], store: Path, publish: Callable[[bytes], bool] | None) -> None:
        self._rules, self._path, self._publish = {rule.name: rule for rule in rules}, store / _FILE, publish
        self._saved = disk.read_sealed(self._path) or _Kept().model_dump_json().encode()
        self._kept, self._saved_at_s = _Kept.model_validate_json(self._saved), time.monotonic()
        self._held_s = self._kept.held_s
        self._known: set[str] = set()
        self._retries: dict[str, tuple[float, Backoff]] = {}
        """By receiver that has failed: when it is due again, and its later delays."""

    def _tell(self, rule: Rule, key: str, finding: Finding, scene: Scene) -> None:
        episodes, state = self._kept.episodes, "firing" if finding.holds else "recovered"
        episode = episodes.setdefault(key, uuid.uuid4().hex) if finding.holds else episodes.pop(key)
        advice = " Scout there." if finding.holds and rule.when != "silent" else ""
        text = f"{rule.name}{'' if finding.holds else ', recovered'}: {finding.text}.{advice}"
        alert = {"id": f"{episode}-{state}", "episode": episode, "state": state, "rule": rule.name}
        alert |= {"time": iso(scene.now), "text": text, **finding.details}
        log.warning("Alert %s", text)
        ways: dict[Way, object] = {"webhook": rule.webhook, "mqtt": self._publish}
        self._kept.unsent += [(way, alert) for way, is_set in ways.items() if is_set]
        del self._kept.unsent[:-_MOST_UNSENT]

    def judge(self, scene: Scene, passed_s: float) -> None:
        """An episode starts, or ends, once the change has been seen for the rule's time."""
        known, self._known = self._known, set()
        for rule in self._rules.values():
            for finding in findings(rule, scene):
                self._known.add(key := json.dumps([rule.name, *finding.subject]))
                if finding.holds == (key in self._kept.episodes):
                    self._held_s.pop(key, None)
                    continue
                self._held_s[key] = (
                    self._held_s[key] + passed_s * (key in known) if key in self._held_s else 0
                )
                if self._held_s[key] >= rule.for_s:
                    del self._held_s[key]
                    self._tell(rule, key, finding, scene)
                    self.save()
        if time.monotonic() - self._saved_at_s > _SAVE_EVERY_S:
            self.save()

    def _sent(self, way: Way, alert: dict[str, Any]) -> bool:
        """One for a rule or a way that has since been removed counts as sent."""
        if way == "mqtt":
            return not self._publish or self._publish(encoded(alert))
        rule = self._rules.get(alert["rule"])
        return not (rule and rule.webhook) or post_alert(rule.webhook, alert)

    def deliver(self) -> None:
        """In order for each receiver. One that fails holds up no other."""
        for way, alert in list(self._kept.unsent):
            receiver = f"{way} {alert['rule'] if way == 'webhook' else ''}"
            max_delay_s = _FIRST_RETRY_S if way == "mqtt" else _LONGEST_RETRY_S
            due_s, backoff = self._retries.get(receiver) or (0, Backoff(_FIRST_RETRY_S, max_delay_s))
            if time.monotonic() < due_s:
                continue
            if self._sent(way, alert):
                self._kept.unsent.remove((way, alert))
                self._retries.pop(receiver, None)
                self.save()
            else:
                self._retries[receiver] = time.monotonic() + backoff.get_next_delay_s(), backoff

    def save(self) -> None:
        self._saved_at_s = time.monotonic()
        if (content := self._kept.model_dump_json().encode()) != self._saved:
            with suppress(OSError):  # a full disk must not hold an alert back
                disk.write_sealed(self._path, content)
                self._saved = content
