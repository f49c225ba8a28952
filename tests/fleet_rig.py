"""A real broker on loopback, stores with a history, and requests to a page."""

import json
import math
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from http.client import HTTPConnection
from typing import NamedTuple

from paho.mqtt.client import CallbackAPIVersion, Client
from support import COMMAND, camera_reading, eventually, leaf, need, running

from edgepest.core import images
from edgepest.runtime.clock import iso
from edgepest.runtime.store.writer import Store

GRADES = ["healthy", "mild", "moderate", "severe"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


class Broker:
    """With Mosquitto's defaults: it keeps nothing on disk, and 1,000 messages for a client."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        need(self.program, "mosquitto")
        self.port, self._config = free_port(), folder / "mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config.write_text(f"user root\nlog_dest none\nlistener {self.port} 127.0.0.1\n{settings}\n")

    @contextmanager
    def running(self):
        with running(self.program, "-c", self._config) as process:
            eventually(lambda: listens(self.port))
            yield process

    @contextmanager
    def client(self):
        """Its `heard` has every message."""
        client, subscribed = Client(CallbackAPIVersion.VERSION2), []
        client.heard = []
        client.on_message = lambda _, __, message: client.heard.append(message)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", 1)
        client.loop_start()
        try:
            eventually(lambda: subscribed)
            yield client
        finally:
            client.disconnect()
            client.loop_stop()


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


def ask(port, path="/", method="GET", body=None, **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(
            method, path, body, {key.replace("_", "-"): value for key, value in headers.items()}
        )
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


@contextmanager
def started(*arguments, log, **options):
    """A command with a page. The process has its `port`."""
    with (
        log.open("w") as errors,
        running(
            *COMMAND, *arguments, "--port", 0, stdout=subprocess.DEVNULL, stderr=errors, **options
        ) as process,
    ):

        def announced():
            assert process.poll() is None, log.read_text()
            return re.search(r"The page is at \S+:(\d+)/", log.read_text())

        process.port = int(eventually(announced)[1])
        yield process


def graded(label, ago_s=0, confidence=0.85, **fields):
    """A reading that is also the steady grade."""
    unix_s = time.time() - ago_s
    usual = {
        "label": label,
        "steady_label": label,
        "lapse_s": 3600.0,
        "confidence": confidence,
        "probabilities": {grade: confidence if grade == label else (1 - confidence) / 3 for grade in GRADES},
        "time": iso(datetime.fromtimestamp(unix_s, timezone.utc)),
        "monotonic_s": math.fmod(unix_s, 1e8),
        "tiles": 1,
        "inference_ms": 2.0,
        "latency_ms": 3.0,
        "target_ms": 22.0,
    }
    return camera_reading(**usual | fields)


def fault(status, ago_s=0, **fields):
    blank = {
        "steady_label": None,
        "lapse_s": None,
        "probabilities": {},
        "confidence": 0,
        "inference_ms": None,
    }
    return graded(None, ago_s, **blank | {"status": status, "reason": f"it is {status}"} | fields)


def fill(folder, readings, pictured=False):
    with closing(Store(folder, 100)) as store:
        for seed, reading in enumerate(readings):
            store.add(
                reading, images.encode_jpeg(leaf(reading.label, seed)) if pictured and reading.label else None
            )
        store.flush()
    return folder


def farm():
    """Two fields. Plot B of north is the worst, and box-3 has a dead camera."""
    plots = {
        ("north", "A", "box-1"): ["healthy", "mild", "moderate", "healthy"],
        ("north", "B", "box-2"): ["severe", "moderate", "severe", "mild"],
        ("south", "C", "box-3"): ["healthy", "healthy", "mild", "healthy"],
    }
    for days in (6, 5, 4, 2, 1, 0):
        for (field, plot, box), labels in plots.items():
            for number, label in enumerate(labels):
                place = {"field": field, "plot": plot, "box": box, "camera": f"row-{number}"}
                earlier = GRADES[max(0, GRADES.index(label) - days // 2)]
                yield graded(
                    earlier, days * 86_400 + 1, 0.9 - number / 10, latitude=24.3, longitude=102.5, **place
                )
    yield fault("no_signal", field="south", plot="C", box="box-3", camera="row-3")
