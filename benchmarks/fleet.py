"""The hub's and the page's speed, as docs/results.md reports. It needs mosquitto, ffmpeg and mediamtx.

PYTHONPATH=tests python benchmarks/fleet.py drain FOLDER      a week's backlog from 30 boxes
PYTHONPATH=tests python benchmarks/fleet.py pages FOLDER      each page, with that hub at 5 million
PYTHONPATH=tests python benchmarks/fleet.py monitor FOLDER    p99 latency with a page open and closed
"""

import json
import re
import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from fleet_rig import GRADES, Broker, ask, fill, graded, started
from rtsp_rig import Rig, h264
from support import eventually, leaf, mosaic, write_video

from edgepest.core.secrets import Address
from edgepest.fleet import link
from edgepest.fleet.config import MqttConfig
from edgepest.fleet.outbox import Outbox
from edgepest.runtime.store import schema
from edgepest.runtime.store.reader import last_sequence, opened, stored_readings

BOXES, CAMERAS, WEEK_MINUTES, STORED = 30, 4, 7 * 24 * 60, 5_000_000


def add_history(store: Path, first_minute: int, minutes: int) -> None:
    """Copy each series' latest reading to each of these earlier minutes, with grades that vary by day."""
    grade = "CASE (minute / 1440 + key) % 4 " + " ".join(f"WHEN {n} THEN '{g}'" for n, g in enumerate(GRADES))
    changed = {
        "id": "substr(id, 1, 24) || printf('%08x', 1e8 - minute)",
        "time": "strftime('%Y-%m-%dT%H:%M:%f+00:00', time, -minute || ' minutes')",
        "monotonic_s": "monotonic_s - 60 * minute",
        "label": f"{grade} END",
        "steady_label": f"{grade} END",
        "evidence": "CASE WHEN minute % 60 = 0 THEN evidence END",
    }
    with closing(sqlite3.connect(store / schema.FILE)) as connection, connection:
        connection.executescript(
            "PRAGMA cache_size = -500000; PRAGMA synchronous = OFF;"
            "CREATE TEMP TABLE last AS SELECT key, readings.* FROM series JOIN readings ON sequence = latest"
        )
        connection.execute(
            f"""WITH RECURSIVE ago(minute) AS (
                SELECT ?1 + ?2 - 1 UNION ALL SELECT minute - 1 FROM ago WHERE minute > ?1
            )
            INSERT INTO readings ({", ".join(schema.COLUMNS)})
            SELECT {", ".join(changed.get(name, name) for name in schema.COLUMNS)}
            FROM ago CROSS JOIN last""",
            (first_minute, minutes),
        )


def rows_in(store: Path) -> int:
    with opened(store) as connection:
        return last_sequence(connection)


def drain(folder: Path) -> None:
    """Each box is the real outbox on a store of its own. All share one process."""
    broker, total = Broker(folder), BOXES * CAMERAS * WEEK_MINUTES
    for box in range(BOXES):
        place = {"box": f"box-{box}", "field": f"field-{box // 10}", "plot": f"plot-{box}"}
        if not (store := folder / place["box"]).exists():
            fill(store, [graded("mild", camera=f"row-{n}", **place) for n in range(CAMERAS)], pictured=True)
            add_history(store, 1, WEEK_MINUTES - 1)
    with ExitStack() as stack:
        stack.enter_context(broker.running())
        log = folder / "hub.log"
        stack.enter_context(started("hub", "--broker", broker.url, "--store", folder / "hub", log=log))
        eventually(lambda: "Connected" in log.read_text())
        began, health = time.monotonic(), {"free_mb": 9000, "clock_trusted": True}
        for store in folder.glob("box-*"):
            to = link.Broker(Address.parse(broker.url))
            outbox = Outbox(store.name, store, to, MqttConfig(url=broker.url), lambda: health, lambda _: 210)
            outbox.start()
            stack.callback(outbox.link.close)
        while (rows := rows_in(folder / "hub")) < total:
            print(f"{rows} after {time.monotonic() - began:.0f} s", end="\r", file=sys.stderr)
            time.sleep(2)
        seconds = time.monotonic() - began
    with opened(folder / "hub") as connection:
        counts = connection.execute("SELECT count(DISTINCT id), count(evidence) FROM readings").fetchone()
    print(json.dumps({"sent": total, "stored": counts[0], "pictures": counts[1], "seconds": round(seconds)}))


def pages(folder: Path) -> None:
    if (lacking := STORED - rows_in(hub := folder / "hub")) > 0:
        add_history(hub, WEEK_MINUTES + 1, -(-lacking // (BOXES * CAMERAS)))
    paths = (
        "/",
        "/?field=field-1",
        "/?box=box-7",
        "/cameras/50",
        "/review",
        "/report?field=field-1",
        "/metrics",
    )
    with started("serve", hub, log=folder / "serve.log") as server:
        for path in paths:
            times = []
            for _ in range(10):
                began = time.perf_counter()
                assert ask(server.port, path).status == 200
                times.append(round(1000 * (time.perf_counter() - began)))
            figures = {"first_ms": times[0], "median_ms": np.median(times), "most_ms": max(times)}
            print(json.dumps({"rows": rows_in(hub), "page": path, **figures}))


def monitor(folder: Path, turns: int = 12, turn_s: int = 10) -> None:
    """Turns alternate. An open page is what a browser asks for: the overview and its picture every 5 s."""
    frames = [mosaic([leaf(grade, seed) for grade in GRADES]) for seed in range(5)]
    clip = h264(write_video(folder / "a.mp4", frames * 2), folder / "b.mp4", "1920x1080", 25, "-y")
    rig, store, edges = Rig(folder), folder / f"store-{time.time():.0f}", []
    options = ("demo", rig.url, "--store", store, "--interval", 0.25)
    with rig.server(), rig.camera(clip), started("monitor", *options, log=folder / "box.log") as box:
        eventually(lambda: ask(box.port, "/cameras/1/latest.jpg").status == 200 and ask(box.port))
        for turn in range(turns):
            edges.append(time.time())
            for _ in range(turn_s // 5):
                for picture in re.findall(r'<img src="(.*?)"', ask(box.port).text) if turn % 2 else ():
                    ask(box.port, picture)
                time.sleep(5)
    times: dict[int, list[float]] = {0: [], 1: []}
    for reading in stored_readings(store):
        if reading.latency_ms and reading.unix_s > edges[0]:
            times[(np.searchsorted(edges, reading.unix_s) - 1) % 2].append(reading.latency_ms)
    for page, own in zip(("closed", "open"), times.values(), strict=True):
        p50, p99 = np.percentile(own, [50, 99]).round(1)
        print(json.dumps({"page": page, "readings": len(own), "p50_ms": p50, "p99_ms": p99}))


if __name__ == "__main__":
    (place := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    {"drain": drain, "pages": pages, "monitor": monitor}[sys.argv[1]](place.resolve())
