"""Boxes, a real Mosquitto and the hub."""

import itertools
import json
import os
import random
import shutil
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime, timezone
from urllib.parse import unquote

import pytest
from fleet_rig import Broker, ask, farm, fault, fill, graded, started
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, edgepest, eventually, monitoring, need, refusal, run, write_leaf

from edgepest.core.secrets import Address
from edgepest.fleet import link
from edgepest.fleet.hub import Hub
from edgepest.fleet.messages import picture_message, topic
from edgepest.fleet.visits import presences, visits
from edgepest.runtime.store import pictures, reviews
from edgepest.runtime.store.reader import opened, stored_readings
from edgepest.runtime.store.series import all_series
from edgepest.runtime.store.writer import Store

BOX, CAMERA = "箱 1/+", "#row/<b>"


def ids(store):
    return sorted(reading.id for reading in stored_readings(store))


def box_config(folder, url, more=""):
    (folder / "in").mkdir(exist_ok=True)
    (folder / "box.toml").write_text(
        f'model = "demo"\nstore = "box"\nbox = "{BOX}"\nflush_s = 0\n[mqtt]\nurl = "{url}"\n{more}\n'
        f'[[camera]]\nname = "{CAMERA}"\nsource = "in/"\n'
    )
    return folder / "box.toml"


def hub_on(broker, folder, *options):
    return started("hub", "--broker", broker.url, "--store", folder / "hub", *options, log=folder / "hub.log")


def test_killing_the_broker_the_hub_or_the_box_leaves_every_reading_once(tmp_path):
    broker, numbers = Broker(tmp_path), itertools.count()
    config = box_config(tmp_path, broker.url)
    fill(
        tmp_path / "box", (graded("mild", 9000 - n, box="its old name") for n in range(6000))
    )  # more than a broker keeps

    def more_photos():
        for number in itertools.islice(numbers, 3):
            os.utime(write_leaf(tmp_path / f"in/{number}.jpg", "severe", number), (1e9, 1e9))

    with ExitStack() as stack:
        starts = {
            "broker": lambda: stack.enter_context(broker.running()),
            "hub": lambda: stack.enter_context(hub_on(broker, tmp_path)),
            "box": lambda: stack.enter_context(monitoring("--config", config)).process,
        }
        processes = {name: start() for name, start in starts.items()}
        eventually(lambda: ids(tmp_path / "hub"))
        for name in ("hub", "broker", "box", "broker", "hub"):
            more_photos()
            processes[name].kill()
            processes[name].wait()
            time.sleep(1)
            processes[name] = starts[name]()
        eventually(lambda: len(ids(tmp_path / "box")) == 6015)
        eventually(lambda: ids(tmp_path / "hub") == ids(tmp_path / "box"), 90)
        assert any(reading.evidence for reading in stored_readings(tmp_path / "hub"))
        processes["box"].kill()
        eventually(lambda: "it is offline" in ask(processes["hub"].port).text)
        assert f'edgepest_box_up{{box="{BOX}"}} 0.0' in ask(processes["hub"].port, "/metrics").text


def test_the_topics_and_home_assistants_sensors(tmp_path):
    broker, root = Broker(tmp_path), "edgepest/箱 1%2F%2B"
    config = box_config(tmp_path, broker.url)
    with broker.running(), broker.client() as client, monitoring("--config", config) as monitor:
        eventually(lambda: client.heard)
        for number in range(4):
            write_leaf(tmp_path / f"in/{number}.jpg", "severe", number)
        eventually(lambda: any(b'"grade":"severe"' in message.payload for message in client.heard))
        monitor.stop()
        eventually(lambda: client.heard[-1].payload == b"offline")
        with broker.client() as later:
            eventually(lambda: len(later.heard) == 3)
    sent = [json.loads(m.payload) for m in client.heard if m.topic == f"{root}/%23row%2F<b>/reading"]
    assert [(one["id"], one["camera"]) for one in sent] == [(row["id"], CAMERA) for row in monitor.rows]
    retained = {message.topic.rpartition("/")[2]: message.payload for message in later.heard}
    assert (retained["available"], json.loads(retained["health"])["sent"]) == (b"offline", 4)
    sensor = json.loads(retained["config"])
    assert (sensor["availability_topic"], sensor["expire_after"]) == (f"{root}/available", 26 * 3600)
    assert sensor["state_topic"] in {message.topic for message in client.heard}
    with broker.running(), broker.client() as client, monitoring("--config", config) as monitor:
        eventually(lambda: any(message.topic.endswith("health") for message in client.heard))
        monitor.stop()
    assert not [message for message in client.heard if message.topic.endswith("reading")]


@given(st.text(min_size=1))
def test_a_name_is_one_level_of_a_topic(name):
    _, level, _ = topic(name, "health").split("/")
    assert unquote(level) == name and level.isprintable() and not set(level) & set("+#")


def test_tls_and_a_password(tmp_path):
    need(shutil.which("openssl"), "openssl")
    subject = ("-subj", "/CN=broker", "-addext", "subjectAltName=IP:127.0.0.1")
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-keyout",
        "key",
        "-out",
        "ca",
        cwd=tmp_path,
    )
    broker = Broker(
        tmp_path, f"certfile {tmp_path}/ca\nkeyfile {tmp_path}/key\npassword_file {tmp_path}/users"
    )
    run("mosquitto_passwd", "-b", "-c", "users", "pest", "p@ss#1", cwd=tmp_path)
    (tmp_path / "secret").write_text("p@ss#1\r\n")
    url, fine = broker.url.replace("mqtt://", "mqtts://pest@"), 'password_file = "secret"\nca_file = "ca"'
    (tmp_path / "hub.toml").write_text(f'store = "hub"\n[mqtt]\nurl = "{url}"\n{fine}')
    fill(tmp_path / "box", [graded("mild", box=BOX)])
    with broker.running(), started("hub", "--config", tmp_path / "hub.toml", log=tmp_path / "log"):
        for given_url, more, complaint in (
            (url, 'password_file = "secret"', "certificate"),
            (url.replace("pest@", "pest:wrong@"), 'ca_file = "ca"', "not authorized"),
        ):
            errors = edgepest(
                "monitor", "--config", box_config(tmp_path, given_url, more), "--seconds", 1
            ).err
            assert complaint in errors and "wrong" not in errors and not ids(tmp_path / "hub")
        with monitoring("--config", box_config(tmp_path, url, fine)) as monitor:
            eventually(lambda: ids(tmp_path / "hub") == ids(tmp_path / "box"))
            assert "p@ss" not in monitor.stop() + (tmp_path / "log").read_text()
    assert "PEM" in refusal("monitor", "--config", box_config(tmp_path, url, 'ca_file = "secret"'))


def test_a_malformed_message_is_dropped_and_counted_and_a_mended_time_updates_its_row(tmp_path):
    broker, early = (
        Broker(tmp_path),
        graded("mild", time="1970-01-01T00:00:05.000+00:00", clock_trusted=False),
    )
    good, name = early.to_dict(), "edgepest/box/row-1/reading"
    changes = [
        *(
            {key: value}
            for key in ("time", "probabilities", "repeats", "status")
            for value in ("x", None, [], -1)
        ),
        *({"box": "another"}, {"confidence": float("nan")}, {"count": 10**30}, {"camera": "x" * 5000}),
        *({"time": "9999-12-31T23:00:00-05:00"}, {"time": "2027-01-01T00:00:00"}, {"label": "other"}),
        *({"camera": "\ud800"}, {"insects": [[1]]}, {"sequence": -1}),
    ]
    bad = [(name, json.dumps(good | change)) for change in changes]
    bad += [(name, payload) for payload in (b"", b"\xff\x00", b"[]", b"[" * 100_000, b"{}")]
    bad += [(f"edgepest/box/{kind}", b"{}") for kind in ("health", "batch", "picture", "available")]
    bad += [("edgepest/box/picture", picture_message(early, b"<script>"))]
    with broker.running(), hub_on(broker, tmp_path) as hub, broker.client() as client:
        eventually(lambda: "Connected" in (tmp_path / "hub.log").read_text())
        for message in (*bad, *[(name, json.dumps(good | {"evidence": "../../x", "newer": 1}))] * 2):
            client.publish(*message, qos=1)
        (stored,) = eventually(lambda: list(stored_readings(tmp_path / "hub")))
        assert stored == early
        assert f"edgepest_dropped_messages_total {len(bad)}.0" in ask(hub.port, "/metrics").text
        mended = replace(early, time=graded("mild").time, clock_trusted=True)
        for reading in (mended, early):
            client.publish(name, json.dumps(reading.to_dict()), qos=1)
        eventually(lambda: list(stored_readings(tmp_path / "hub")) == [mended])
        assert "tone-1" in ask(hub.port, "/cameras/1").text.partition("24 hours")[2].partition("</svg>")[0]


def test_a_trusted_reading_mends_its_own_boxes_earlier_times(tmp_path):
    lost = {"time": "1970-01-01T00:00:05.000+00:00", "clock_trusted": False, "monotonic_s": 5.0}
    later = graded("mild", monotonic_s=65.0)
    fill(tmp_path, [graded("mild", **lost), graded("mild", box="other", **lost), later])
    mended, other, _ = stored_readings(tmp_path)
    assert (mended.unix_s, other.clock_trusted) == (pytest.approx(later.unix_s - 60, abs=0.01), False)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_arrival_changes_nothing(tmp_path, seed):
    readings = list(farm())

    def state(folder, arrived):
        with opened(fill(folder, arrived)) as connection:
            query = "SELECT box, camera, slot, steady_label, readings FROM slots JOIN series ON key = series"
            return [(one.latest, one.graded) for one in all_series(connection)], set(
                connection.execute(query)
            )

    assert state(tmp_path / "a", readings) == state(
        tmp_path / "b", random.Random(seed).sample(2 * readings, 146)
    )


def test_a_carried_store_is_merged_once_with_its_pictures_and_reviews(tmp_path):
    readings = [graded("mild", 9), graded("severe", 5), fault("dark")]
    stick, hub = fill(tmp_path / "stick", readings, pictured=True), fill(tmp_path / "hub", readings[:1])
    reviews.correct(stick, next(stored_readings(stick)), "healthy")
    assert "3 readings, of which 2 were new" in edgepest("hub", "--store", hub, "--merge", stick).err
    assert "0 were new" in edgepest("hub", "--store", hub, "--merge", stick / "readings.sqlite").err
    assert ids(hub) == ids(stick) and len(list(hub.glob("pictures/*"))) == 2
    assert "Wrote 1 pictures" in edgepest("reviewed", hub, "--out", tmp_path / "a.zip").err
    assert "own store" in refusal("hub", "--store", hub, "--merge", hub)
    assert "no store" in refusal("hub", "--store", hub, "--merge", tmp_path / "gone")
    with closing(Store(hub, 100)):
        assert "Stop it" in refusal("hub", "--store", hub, "--merge", stick)
    assert "needs a broker" in refusal("hub", "--store", hub)
    assert "There is no box" in refusal("hub", "--store", hub, "--retire", "other")
    for url in ("localhost:1883", "pest:S3cret@127.0.0.1", "mqtt://a..b", "mqtt://host:port"):
        assert refusal("hub", "--store", tmp_path / "none", "--broker", url).endswith("mqtts://host:8883.")
    assert not (tmp_path / "none").exists()


def test_the_shipped_config(tmp_path):
    broker, config = Broker(tmp_path), shutil.copy(ROOT / "runtime/hub.toml", tmp_path)
    with broker.running():
        errors = edgepest("hub", "--config", config, "--broker", broker.url, "--port", 0, "--seconds", 1).err
    assert "Connected" in errors and (tmp_path / "hub/readings.sqlite").exists()


def test_a_box_with_no_clock_is_dated_by_its_uptime_and_can_be_retired(tmp_path, monkeypatch):
    monkeypatch.setattr(link.Link, "up_for_s", 60)
    reading = graded("severe", time="1970-01-01T00:01:00.000+00:00", clock_trusted=False, monotonic_s=60.0)
    health = {"store": "0" * 24, "sent": 0, "free_mb": 9, "clock_trusted": False, "boot_id": "boot"}
    with closing(Store(tmp_path, 100)) as store:
        hub = Hub(store, link.Broker(Address.parse("mqtt://127.0.0.1")))
        hub._take("edgepest/box/health", json.dumps(health | {"monotonic_s": 70}), False)
        hub._take("edgepest/box/picture", picture_message(reading, b"\xff\xd8\xff1", b"\xff\xd8\xff2"), False)
        store.flush()
    (stored,) = stored_readings(tmp_path)
    assert stored.unix_s == pytest.approx(time.time() - 10, abs=5) and not stored.clock_trusted
    assert pictures.plain(tmp_path, stored.evidence).read_bytes().endswith(b"2")
    edgepest("hub", "--store", tmp_path, "--retire", "box")
    with opened(tmp_path) as connection:
        assert all_series(connection)[0].retired and not presences(connection)


def test_the_latest_reading_survives_wrong_clocks(tmp_path):
    def latest(store):
        with opened(store) as connection:
            return all_series(connection)[0].latest.label

    ahead, behind = (
        graded("healthy", -9e6, boot_id="a"),
        graded("mild", 9e6, boot_id="b", clock_trusted=False),
    )
    assert latest(fill(tmp_path / "box", [ahead, graded("severe"), behind])) == "mild"
    edgepest("hub", "--store", tmp_path / "hub", "--merge", tmp_path / "box")
    assert latest(tmp_path / "hub") == "severe"


def test_two_boxes_of_one_name_are_kept_from_or_shown_up(tmp_path):
    config = box_config(tmp_path, "mqtt://127.0.0.1:1")
    config.write_text(config.read_text().replace(f'box = "{BOX}"', ""))
    assert "no box name" in refusal("monitor", "--config", config)
    with closing(Store(tmp_path / "hub", 100)) as store:
        hub = Hub(store, link.Broker(Address.parse("mqtt://127.0.0.1:1")))
        for digit, doubled in (("a", False), ("b", False), ("b", False), ("a", True)):
            health = {"store": digit * 24, "sent": 0, "free_mb": 9000, "clock_trusted": True}
            hub._take(topic("box", "health"), json.dumps(health).encode(), False)
            store.flush()
            with opened(store.folder) as connection:
                reasons = visits([], presences(connection), datetime.now(timezone.utc))
            assert ("two boxes" in str(reasons)) == doubled
