"""A service thread that raises is restarted, and its work goes on."""

import logging
import socket
import threading
import urllib.request

import pytest
import uvicorn
from fleet_rig import Broker, free_port
from paho.mqtt import client as mqtt
from support import eventually, write_leaf

from edgepest.fleet.alerts import Alerts
from edgepest.fleet.outbox import Outbox
from edgepest.runtime import supervision
from edgepest.runtime.box.model_slot import ModelSlot
from edgepest.workflows.box import Box


@pytest.fixture
def error_messages(monkeypatch):
    messages = []
    monkeypatch.setattr(supervision, "MIN_RESTART_DELAY_S", 0.01)
    monkeypatch.setattr(
        logging.getLogger(supervision.__name__), "error", lambda text, *values: messages.append(text % values)
    )
    return messages


def test_restart_delay_doubles_and_systemd_is_told(error_messages, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    outcomes = iter([0, 0, 0, 1])
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        supervision.run_supervised("alert", lambda: 1 / next(outcomes), threading.Event())
        assert systemd.recv(200).startswith(b"STATUS=The alert thread failed with ZeroDivisionError")
    delays = [message.partition("restarts in ")[2].split()[0] for message in error_messages]
    assert delays == ["0.01", "0.02", "0.04"]
    assert ["Traceback" in message for message in error_messages] == [True, False, False]


def fail_once(monkeypatch, owner, method_name):
    method = getattr(owner, method_name)

    def raise_error(*arguments, **keywords):
        monkeypatch.setattr(owner, method_name, method)
        raise RuntimeError("injected")

    monkeypatch.setattr(owner, method_name, raise_error)


def test_every_service_thread_survives_an_exception(error_messages, tmp_path, monkeypatch):
    failing_methods = {
        "alert": (Alerts, "judge"),
        "outbox": (Outbox, "_turn"),
        "MQTT": (mqtt.Client, "loop_read"),
        "page": (uvicorn.Server, "main_loop"),
        "model reload": (ModelSlot, "follow"),
    }
    for seed in range(3):
        write_leaf(tmp_path / f"images/{seed}.jpg", "severe", seed)
    broker = Broker(tmp_path)
    page_port = free_port()
    (tmp_path / "box.toml").write_text(
        f'model = "demo"\nstore = "store"\nbox = "b"\n'
        f'[page]\nport = {page_port}\n[mqtt]\nurl = "{broker.url}"\n'
        '[[alert]]\nname = "Colony"\nwhen = "plant"\nfor_s = 0\n[[camera]]\nsource = "images"'
    )
    published_topics = []
    publish = mqtt.Client.publish

    def record_topic(client, topic, *arguments, **keywords):
        published_topics.append(topic.rpartition("/")[2])
        return publish(client, topic, *arguments, **keywords)

    monkeypatch.setattr(mqtt.Client, "publish", record_topic)
    for owner, method_name in failing_methods.values():
        fail_once(monkeypatch, owner, method_name)
    with broker.running(), Box.read(tmp_path / "box.toml").monitor() as monitor:
        thread = threading.Thread(target=monitor.run, args=[lambda reading: None])
        thread.start()
        try:
            eventually(lambda: published_topics.count("reading") == 3 and "alert" in published_topics, 30)
            with urllib.request.urlopen(f"http://127.0.0.1:{page_port}/", timeout=10) as response:
                assert b"severe" in response.read()
        finally:
            monitor.stop()
            thread.join()
    assert {message.split(" thread")[0].removeprefix("The ") for message in error_messages} == {
        *failing_methods
    }
