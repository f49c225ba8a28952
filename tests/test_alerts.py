import json
import threading
import time
from dataclasses import replace
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from fleet_rig import Broker, farm, fault, fill, graded
from support import eventually, monitoring, refusal, write_leaf

from edgepest.fleet import alerts, need
from edgepest.fleet.config import Rule
from edgepest.fleet.rules import Scene, findings
from edgepest.fleet.visits import Presence
from edgepest.runtime.store.reader import opened
from edgepest.runtime.store.series import Series, all_series


@pytest.fixture
def webhook():
    """It fails while its `failures` last."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body, failing = self.rfile.read(int(self.headers["content-length"])), server.failures > 0
            server.failures -= 1
            server.got += [] if failing else [json.loads(body)]
            self.send_response(503 if failing else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.got, server.failures, server.url = [], 0, f"http://127.0.0.1:{server.server_port}/hook/SECRET"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def scene(*readings, boxes=None, broker_is_up=None):
    series = [Series(n, n, reading, reading if reading.label else None) for n, reading in enumerate(readings)]
    return Scene(series, boxes or {}, datetime.now(timezone.utc), None, broker_is_up)


def test_an_episode_is_told_once_across_nights_flickers_and_restarts(tmp_path):
    rule, told = Rule(name="bad", when="plant", at_least="Moderate", for_s=120), []

    def minutes(judge, *labels):
        for label in labels:
            judge.judge(scene(graded(label) if label else fault("dark")), 60)
            judge.deliver()
        return [alert["state"] for alert in told]

    def start():
        return alerts.Alerts([rule], tmp_path, lambda payload: not told.append(json.loads(payload)))

    assert (
        minutes(judge := start(), "severe", "severe", "mild", "severe", None, None, "severe", "severe") == []
    )
    assert minutes(judge, "moderate", "severe", None, "mild", "mild", "severe") == ["firing"]
    assert minutes(judge := start(), *["severe"] * 5) == ["firing"]
    assert minutes(judge, "mild", "healthy", "mild", "mild") == ["firing", "recovered"]
    assert minutes(judge, *["severe"] * 3) == ["firing", "recovered", "firing"]
    assert told[0]["episode"] == told[1]["episode"] != told[2]["episode"]


def test_a_failed_webhook_is_sent_in_order_after_a_restart(tmp_path, webhook, caplog):
    rules, webhook.failures = [Rule(name="bad", when="plant", for_s=0, webhook=webhook.url)], 1
    judge = alerts.Alerts(rules, tmp_path, None)
    for label in ("severe", "healthy"):
        judge.judge(scene(graded(label)), 1)
        judge.deliver()
    assert not webhook.got and "SECRET" not in caplog.text + (tmp_path / "alerts.sealed").read_text("latin-1")
    alerts.Alerts(rules, tmp_path, None).deliver()
    alerts.Alerts(rules, tmp_path, None).deliver()
    assert [alert["state"] for alert in webhook.got] == ["firing", "recovered"]


def holding(rule, seen):
    return {one.subject: one.holds for one in findings(Rule(name="a", **rule), seen)}


def test_counts_shares_and_silences(tmp_path):
    counted = [graded("severe", task="count", steady_count=n, camera=str(n)) for n in (49, 50)]
    found = holding(
        {"when": "plant", "at_least": 50}, scene(*counted, graded("severe"), graded("severe", 4000))
    )
    assert found == {("box", "49", "model"): False, ("box", "50", "model"): True}
    with opened(fill(tmp_path, farm())) as connection:
        whole = Scene(all_series(connection), {}, datetime.now(timezone.utc), "severe")
    assert holding({"when": "share", "share": 0.25}, whole) == {("north",): True, ("south",): False}
    cameras = [fault("no_signal"), fault("dark", camera="night"), graded("mild", 4000, camera="old")]
    boxes = {"box": Presence(heard_unix_s=time.time()), "far": Presence(heard_unix_s=time.time() - 200)}
    silent = holding(
        {"when": "silent"}, scene(*cameras, fault("frozen", box="far"), boxes=boxes, broker_is_up=True)
    )
    assert {subject for subject, holds in silent.items() if holds} == {
        ("box", "row-1"),
        ("box", "old"),
        ("far",),
    }
    assert holding({"when": "silent"}, scene(*cameras, boxes=boxes, broker_is_up=False)) == {(): True}


def test_night_inactive_hours_and_lost_cameras_change_no_episode():
    share = {"when": "share", "share": 0.5}
    assert (
        holding(share, scene(graded("severe", 4000)))
        == holding({"when": "silent"}, scene(fault("inactive")))
        == {}
    )
    assert holding(share, scene(graded("severe", 3 * 86_400), graded("mild", camera="other"))) == {}
    gone = replace(seen := scene(graded("severe")), series=[replace(seen.series[0], retired=True)])
    assert holding({"when": "plant"}, gone) == {("box", "row-1", "model"): False}


def test_time_held_carries_over_a_restart(tmp_path):
    told = []
    for _ in range(2):
        judge = alerts.Alerts(
            [Rule(name="a", when="plant", for_s=100)], tmp_path, lambda one: not told.append(one)
        )
        for _ in range(2):
            judge.judge(scene(graded("severe")), 60)
        judge.deliver()
        judge.save()
    assert len(told) == 1


def test_a_plant_is_a_camera_and_its_interval_is_wilsons():
    two_models = scene(
        graded("mild"), graded("severe", series="counter"), graded("mild", task="classes", camera="x")
    )
    (block,) = need.blocks(two_models.series, two_models.now, None, by_plot=False)
    assert (block.over, len(block.plants)) == (1, 1)
    assert need.wilson(3, 30) == pytest.approx((0.035, 0.256), abs=0.001)


def test_a_running_box_alerts_by_webhook_and_mqtt(tmp_path, webhook):
    broker, config = Broker(tmp_path), tmp_path / "box.toml"
    settings = (
        f'model = "demo"\nstore = "s"\nbox = "b"\nsteady_s = 0\n[mqtt]\nurl = "{broker.url}"\n'
        '[[camera]]\nsource = "in/"\n'
        f'[[alert]]\nname = "Aphids"\nwhen = "plant"\nfor_s = 0\nwebhook = "{webhook.url}"\n'
    )
    config.write_text(settings)
    with broker.running(), broker.client() as client, monitoring("--config", config):
        for count, grade in enumerate(("severe", "healthy"), 1):
            for number in range(6):
                write_leaf(tmp_path / f"in/{count}-{number}.jpg", grade, number)
            eventually(lambda count=count: len(webhook.got) == count)
        eventually(
            lambda: (
                [json.loads(m.payload) for m in client.heard if m.topic == "edgepest/b/alert"] == webhook.got
            )
        )
    assert [(alert["state"], alert["label"]) for alert in webhook.got] == [
        ("firing", "severe"),
        ("recovered", "healthy"),
    ]
    for more, complaint in (
        ('at_least = "bad"', "Use one of: healthy"),
        ("at_least = 50", "no model counts"),
        ("share = 0.1", "line 9"),
        ('[[alert]]\nname = "Aphids"\nwhen = "silent"', "two are named 'Aphids'"),
        ('[[alert]]\nname = "b"\nwhen = "silent"\nwebhook = "http://u:p?w@host/"', "%3F"),
        ("at_least = 2.5", "at_least: give a label"),
        ("[page]\nurl = 1", "The keys are host, port."),
        ("for = 5", "Did you mean for_s"),
    ):
        config.write_text(settings + more)
        assert complaint in refusal("monitor", "--config", config)
