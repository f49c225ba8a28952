import json
import random
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import fields
from datetime import datetime, timezone

import pytest
from support import (
    COMMAND,
    LONG,
    ROOT,
    camera_reading,
    edgepest,
    leaf,
    need,
    refusal,
    run,
    running,
    write_video,
)

from edgepest.core.reading import CameraReading
from edgepest.runtime.clock import iso
from edgepest.runtime.store import writer
from edgepest.runtime.store.reader import stored_readings
from edgepest.runtime.store.writer import Store

PICTURE = bytes(100_000)


def keep(folder, readings, quota_mb=100, picture=None):
    with closing(Store(folder, quota_mb)) as store:
        for reading in readings:
            store.add(reading, picture)
        return store.flush()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_store_of_format_1_opens_whole_and_takes_more(tmp_path):
    with closing(sqlite3.connect(tmp_path / "readings.sqlite")) as connection:
        connection.executescript((ROOT / "tests/formats/store-1.sql").read_text())
    keep(tmp_path, [camera_reading()])
    old, new = stored_readings(tmp_path)
    assert (old.camera, old.label, old.probabilities["mild"], new.camera) == ("row-3", "mild", 0.9, "row-1")


def test_reader_leaves_a_store_without_target_scope_unchanged(tmp_path):
    path = tmp_path / "readings.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((ROOT / "tests/formats/store-1.sql").read_text())
    original_bytes = path.read_bytes()
    [row] = edgepest("readings", tmp_path, "--json").rows
    [summary] = edgepest("readings", tmp_path, "--summary", "--json").rows
    assert (row["camera"], row["target_scope"], summary["camera"]) == ("row-3", None, "row-3")
    assert path.read_bytes() == original_bytes


def test_migrated_store_has_the_columns_of_a_new_store(tmp_path):
    (tmp_path / "old").mkdir()
    with closing(sqlite3.connect(tmp_path / "old/readings.sqlite")) as connection:
        connection.executescript((ROOT / "tests/formats/store-1.sql").read_text())
    layouts = []
    for name in ("old", "new"):
        keep(tmp_path / name, [camera_reading(target_ms=14, target_scope="frame")])
        assert list(stored_readings(tmp_path / name))[-1].target_scope == "frame"
        with closing(sqlite3.connect(tmp_path / name / "readings.sqlite")) as connection:
            layouts.append(connection.execute("PRAGMA table_info(readings)").fetchall())
            assert connection.execute("PRAGMA user_version").fetchone() == (1,)
    assert layouts[0] == layouts[1]


def test_every_column_is_documented():
    pages = (ROOT / "docs/store.md").read_text() + (ROOT / "docs/grading.md").read_text()
    assert not [column.name for column in fields(CameraReading) if f"`{column.name}`" not in pages]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("PRAGMA application_id = 7", "not an edgepest store"), ("PRAGMA user_version = 99", "newer edgepest")],
)
def test_a_store_that_is_not_ours_is_left_alone(video, tmp_path, statement, expected):
    assert "There is no store" in refusal("readings", tmp_path)
    keep(tmp_path, [camera_reading()])
    with closing(sqlite3.connect(path := tmp_path / "readings.sqlite")) as other:
        other.execute(statement)
    before = path.read_bytes()
    assert expected in refusal("monitor", "demo", video, "--store", tmp_path)
    assert expected in refusal("readings", tmp_path) and path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: bytes(len(data)),
        lambda data: data[: len(data) // 2],
        lambda data: data[:-20480] + bytes(8192) + data[-12288:],
    ],
)
def test_after_a_power_cut_a_damaged_store_is_set_aside(tmp_path, damage):
    keep(tmp_path, [camera_reading() for _ in range(200)])
    path = tmp_path / "readings.sqlite"
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert str(path) in refusal("readings", tmp_path, "--summary")
    stored = keep(tmp_path, [camera_reading()])
    assert (
        list(stored_readings(tmp_path)) == stored and (tmp_path / "damaged-1.sqlite").read_bytes() == damaged
    )


def test_no_reading_that_was_reported_is_lost_to_a_kill(tmp_path, record_property):
    video = write_video(tmp_path / "a.mp4", [leaf("healthy"), leaf("severe")] * 300)
    config, rng, reported = tmp_path / "box.toml", random.Random(0), set()
    config.write_text(
        'model = "demo"\nbackend = "onnxruntime"\nstore = "store"\nflush_s = 0\nevidence_every_s = 1\n'
        f'[[camera]]\nsource = "{video.name}"'
    )
    for kill in range(200 if LONG else 8):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with running(*COMMAND, "monitor", "--config", config, "--json", **pipes) as monitor:
            lines = [monitor.stdout.readline()] if kill % 4 != 1 else []  # a quarter die while they start
            time.sleep(rng.uniform(0, 0.15 if lines else 0.8))
            monitor.kill()
            lines += monitor.stdout.readlines()
        reported |= {json.loads(line)["id"] for line in lines if line.endswith(b"\n")}
        assert reported <= {reading.id for reading in stored_readings(tmp_path / "store")}
    record_property("reported", len(reported))
    assert len(reported) >= 6 and not list(tmp_path.glob("store/damaged*"))


def test_the_quota_takes_the_oldest_pictures_and_only_then_the_oldest_readings(tmp_path):
    early = keep(tmp_path, [camera_reading() for _ in range(30)], 1, PICTURE)
    pictured = [bool(reading.evidence) for reading in stored_readings(tmp_path)]
    assert len(pictured) == 30 and pictured == sorted(pictured) and 5 <= sum(pictured) < 10
    # By their times these are the oldest, but the clock was wrong.
    stale = {"time": "1970-01-01T00:00:09.000+00:00", "clock_trusted": False}
    late = keep(tmp_path, [camera_reading(**stale) for _ in range(6000)], 1)
    left = list(stored_readings(tmp_path))
    assert size_of(tmp_path) <= 1e6 and not list(tmp_path.glob("pictures/*"))
    assert len(left) > 2000 and left == (early + late)[-len(left) :]


@pytest.fixture
def small_disk(tmp_path):
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path], capture_output=True
    )
    need(not mounted.returncode, "the right to mount a tmpfs")
    yield tmp_path
    run("umount", "--lazy", tmp_path, cwd="/")


def fill(disk):
    with suppress(OSError), (disk / "other").open("ab", buffering=0) as other:
        while True:
            other.write(bytes(4096))


def test_a_full_disk_loses_pictures_first_and_recovers(small_disk):
    folder, added = small_disk / "store", []

    def add(count, picture):
        for _ in range(count):
            added.append(camera_reading())
            store.add(added[-1], picture)
            store.flush()

    with closing(Store(folder, 1000)) as store:
        add(60, PICTURE)
        assert not store.waiting and shutil.disk_usage(folder).free > 300_000
        while list(folder.glob("pictures/*")):
            assert not store.waiting
            fill(small_disk)
            add(1, PICTURE)
        fill(small_disk)
        add(300, PICTURE)
        assert store.waiting
        (small_disk / "other").unlink()
        add(1, PICTURE)
    stored = list(stored_readings(folder))
    assert [r.id for r in stored] == [r.id for r in added] and stored[-1].evidence


def test_a_monitor_starts_on_a_full_disk_and_holds_only_so_much(small_disk, monkeypatch):
    monkeypatch.setattr(writer, "MOST_WAITING", 5)
    fill(small_disk)
    with closing(Store(small_disk / "store", 1000)) as store:
        for reading in (added := [camera_reading() for _ in range(8)]):
            store.add(reading)
        assert (store.flush(), store.lost) == ([], 3)
        (small_disk / "other").unlink()
        assert store.flush() == added[3:]


def test_only_this_boots_times_are_mended(tmp_path):
    stale = {"time": "1970-01-01T00:00:09.000+00:00", "clock_trusted": False, "monotonic_s": 9.25}
    keep(tmp_path, [camera_reading(**stale, boot_id="earlier"), camera_reading(**stale)])
    keep(tmp_path, [camera_reading(monotonic_s=69)])
    assert [(r.time, r.clock_trusted) for r in stored_readings(tmp_path)][:2] == [
        (stale["time"], False),
        ("2026-06-01T07:59:00.250+00:00", True),
    ]


@pytest.fixture
def week(tmp_path):
    timing = {"tiles": 2, "target_ms": 22, "latency_ms": 90, "steady_label": "mild", "lapse_s": 60}
    timing["target_scope"] = "input"
    dark = {"status": "dark", "reason": "the picture is too dark", "label": None, "probabilities": {}}
    readings = [
        camera_reading(time=iso(datetime.now(timezone.utc)), camera="=now", inference_ms=60, **timing)
    ]
    for day in range(1, 8):
        readings += [
            camera_reading(time=f"2026-06-0{day}T08:00:00.000+00:00", inference_ms=2 * day, **timing),
            camera_reading(time=f"2026-06-0{day}T22:00:00.000+00:00", repeats=3, **dark),
        ]
    keep(tmp_path, readings)
    return tmp_path


@pytest.mark.parametrize(
    ("options", "count"),
    [
        (("--since", "2026-06-02", "--until", "2026-06-03"), 4),
        (("--until", "2026-06-02T08:00Z"), 2),
        (("--until", "2026-06-02 16:01+08:00"), 3),
        (("--since", "12h"), 1),
        (("--camera", "row-1", "--since", "2026-06-07"), 2),
        (("--camera", "row-1", "--camera", "=now"), 15),
    ],
)
def test_readings_are_chosen_by_time_and_camera(week, options, count):
    assert len(edgepest("readings", week, *options, "--json").rows) == count


def test_a_slip_in_the_choice_is_named(week):
    assert "row-1" in refusal("readings", week, "--camera", "row-1' OR '1")
    assert "is not a time" in refusal("readings", week, "--since", "1/6/2026")
    assert "Swap them" in refusal("readings", week, "--since", "1h", "--until", "2h")


def test_the_summary_has_coverage_by_reason_and_latency_against_the_target(week):
    now, past = edgepest("readings", week, "--summary", "--json").rows
    assert (past["statuses"], past["coverage"]) == ({"dark": 21, "ok": 7}, 0.25)
    assert (past["p50_ms"], past["within_target"], past["steady_label"]) == (4, True, None)
    assert (now["p50_ms"], now["within_target"], now["steady_label"]) == (30, False, "mild")
    assert "dark 75.0%, ok 25.0%" in edgepest("readings", week, "--summary").out
    assert ",'=now," in edgepest("readings", week, "--summary", "--csv").out


def test_a_store_that_is_taken_away_is_started_again(tmp_path):
    with closing(Store(tmp_path / "store", 100)) as store:
        store.add(camera_reading())
        earlier = store.flush()
        (tmp_path / "store").rename(tmp_path / "june")
        store.add(camera_reading())
        assert store.flush() == list(stored_readings(tmp_path / "store"))
    assert list(stored_readings(tmp_path / "june")) == earlier


def test_a_time_that_may_be_wrong_is_marked(tmp_path):
    keep(tmp_path, [camera_reading(clock_trusted=False, confidence=0.75, latency_ms=1)])
    assert "+00:00?  row-1" in edgepest("readings", tmp_path).out
    assert "1 by a clock that was not set" in edgepest("readings", tmp_path, "--summary").out
