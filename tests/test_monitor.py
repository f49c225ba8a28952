"""The `monitor` command as a whole."""

import configparser
import csv
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from support import (
    COMMAND,
    ROOT,
    edgepest,
    eventually,
    leaf,
    monitoring,
    need,
    refusal,
    run,
    write_leaf,
    write_video,
)

from edgepest.core import images
from edgepest.core.folder import DEMO_FOLDER, ModelFolder
from edgepest.runtime.box import model_slot, monitor, systemd
from edgepest.runtime.grader import Grader
from edgepest.runtime.runner import Runner
from edgepest.runtime.store.reader import stored_readings
from edgepest.workflows.box import Box

ABSENT = "/dev/video99"


def test_a_file_is_stored_frame_by_frame_and_read_back(video, tmp_path):
    store = tmp_path / "store #1?"
    shown = edgepest("monitor", "demo", video, "--store", store, "--json").rows
    assert [row["label"] for row in shown] == ["healthy"] * 5 + ["severe"] * 5
    assert edgepest("readings", store, "--json").rows == shown
    assert datetime.fromisoformat(shown[0]["time"]).utcoffset() == timedelta(0)
    text = edgepest("monitor", "demo", video, "--store", store).out.splitlines()
    assert (
        "severe" in text[-1]
        and "model p50" in text[-1]
        and text[-1].endswith(" the paper's 22 ms per model input")
    )
    rows = list(csv.DictReader(io.StringIO(edgepest("readings", store, "--csv").out)))
    assert len({row["id"] for row in rows}) == 20


def test_a_missed_target_shows(video, tmp_path):
    assert "OVER" in edgepest("monitor", "demo", video, "--store", tmp_path, "--target-ms", 0.001).out


def test_the_demo_grows_through_every_grade(tmp_path):
    run = edgepest("demo", "--seconds", 4, "--store", tmp_path)
    labels = [reading.label for reading in stored_readings(tmp_path)]
    assert list(dict.fromkeys(labels)) == ["healthy", "mild", "moderate", "severe"] and labels[-1] == "severe"
    assert "drawn leaves" in run.err


def test_an_absent_camera_gives_no_grade_and_holds_up_no_other(video, tmp_path):
    arguments = (ABSENT, video, "--store", tmp_path, "--seconds", 1.5, "--json")
    rows = edgepest("monitor", "demo", *arguments, status=1).rows
    assert {(row["camera"], row["status"]) for row in rows} == {
        (ABSENT, "no_signal"),
        (str(video), "ok"),
    }


def test_a_name_that_is_not_utf8_is_stored(video, tmp_path):
    odd = video.rename(tmp_path / "v\udce9.mp4")
    assert (
        edgepest("monitor", "demo", odd, "--store", tmp_path, "--json")
        .rows[0]["camera"]
        .endswith("udce9.mp4")
    )


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_cleanly_with_everything_shown_stored(tmp_path, how):
    arguments = [*COMMAND, "demo", "--seconds", "60", "--store", tmp_path, "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        demo.stdout.readline()
        demo.send_signal(how)
        rest, errors = demo.stdout.readlines(), demo.stderr.read()
    assert demo.returncode == 0 and "Traceback" not in errors
    assert len(list(stored_readings(tmp_path))) == 1 + len(rest) < 200


def test_a_reading_has_its_model_and_the_time_of_each_stage(video, tmp_path):
    row = edgepest("monitor", "demo", video, "--store", tmp_path, "--json").rows[0]
    assert row["model"] == ModelFolder.open("demo").manifest.model_id and row["decode_ms"] > 0
    assert 0 < row["check_ms"] + row["resize_ms"] + row["inference_ms"] < row["latency_ms"]


def test_a_picture_is_kept_when_the_steady_grade_changes_and_at_the_set_rate(tmp_path):
    grades = ["healthy"] * 10 + ["severe"] + ["healthy"] * 9 + ["severe"] * 25
    write_video(tmp_path / "a.mp4", [leaf(grade) for grade in grades], rate=1)
    config = tmp_path / "box.toml"
    config.write_text('model = "demo"\nsteady_s = 0\nevidence_every_s = 15\n[[camera]]\nsource = "a.mp4"')
    rows = edgepest("monitor", "--config", config, "--json").rows
    assert [row["steady_label"] for row in rows] == [None] * 2 + ["healthy"] * 21 + ["severe"] * 22
    assert [n for n, row in enumerate(rows) if row["evidence"]] == [0, 2, 17, 23, 38]
    picture = tmp_path / "edgepest-store" / rows[23]["evidence"]
    assert edgepest("grade", "demo", picture, "--json").rows[0]["label"] == "severe"


def test_one_camera_feeds_two_models_from_its_region_at_its_scale(exported, tmp_path):
    both = np.hstack([leaf("severe"), leaf("healthy")])
    write_video(tmp_path / "a.mp4", [images.resize(both, images.Size(896, 448))])
    config = tmp_path / "box.toml"
    camera = '[[camera]]\nsource = "a.mp4"\nname = "{}"\nregion = {}\n{}\n'
    config.write_text(
        f'models = ["demo", "{exported}"]\n'
        + camera.format("left", [0, 0, 0.5, 1], "scale = 0.5")
        + camera.format("right", [0.5, 0, 1, 1], 'frame_width = 448\nmodel = "demo"')
    )
    rows = edgepest("monitor", "--config", config, "--json").rows
    assert sorted((row["camera"], row["model"][:4], row["label"], row["tiles"]) for row in rows) == [
        ("left", "hype", "severe", 1),
        ("left", "test", "severe", 1),
        ("right", "hype", "healthy", 1),
    ]


def test_a_second_monitor_is_refused_and_the_first_goes_on(video, tmp_path):
    with monitoring("demo", ABSENT, "--store", tmp_path) as first:
        first.until(status="no_signal")
        assert "Another monitor or hub is writing to" in refusal(
            "monitor", "demo", video, "--store", tmp_path
        )
        first.stop()
    assert len(edgepest("monitor", "demo", video, "--store", tmp_path, "--json").rows) == 10


def test_systemd_hears_ready_the_watchdog_and_the_stop(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0edgepest-test-{os.getpid()}")
        manager.settimeout(60)
        environment = os.environ | {"NOTIFY_SOCKET": f"@edgepest-test-{os.getpid()}"}
        with monitoring("demo", ABSENT, "--store", tmp_path, env=environment) as running:
            assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
            running.stop()
        assert eventually(lambda: manager.recv(99) == b"STOPPING=1")


def test_a_model_that_hangs_starves_the_watchdog(video, tmp_path, monkeypatch):
    heard, released = [], threading.Event()
    monkeypatch.setattr(monitor, "STUCK_S", 0.1)
    monkeypatch.setattr(systemd, "notify", heard.append)
    monkeypatch.setattr(Grader, "grade_decoded", lambda *_: released.wait())
    monkeypatch.setattr(monitor, "_GOODBYE_S", 0)
    with Box.of("demo", [str(video)]).overridden(store=str(tmp_path)).monitor() as running:
        running.run(print, seconds=2)
    released.set()
    assert heard == ["READY=1", "STOPPING=1"]


def test_the_unit_is_sound_and_its_command_runs(video, tmp_path):
    need(shutil.which("systemd-analyze"), "systemd")
    text = (ROOT / "runtime/edgepest.service").read_text()
    text = text.replace("/home/pest/edgepest-env", sys.prefix).replace("/home/pest/box", str(tmp_path))
    (tmp_path / "edgepest.service").write_text(text)
    assert "edgepest" not in run("systemd-analyze", "verify", "./edgepest.service", cwd=tmp_path).stderr
    (unit := configparser.ConfigParser()).read_string(text)
    (tmp_path / "box.toml").write_text(f'model = "demo"\nsteady_s = 0\n[[camera]]\nsource = "{video.name}"')
    lines = run(*unit["Service"]["ExecStart"].split(), cwd="/").stdout.splitlines()
    assert len(lines) == 3 and "steady severe" in lines[-1]


def test_a_running_box_takes_a_sound_model_and_keeps_it_through_a_damaged_one(
    exported, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(model_slot, "POLL_S", 0.05)
    monkeypatch.setattr(model_slot.log, "handlers", [caplog.handler])
    folder, stop = shutil.copytree(DEMO_FOLDER, tmp_path / "model"), threading.Event()
    slot = model_slot.ModelSlot(str(folder), Grader.open, tmp_path / "spare")
    old, new_id = slot.grader, ModelFolder.open(exported).manifest.model_id
    threading.Thread(target=slot.follow, args=[stop], daemon=True).start()

    damaged = shutil.copytree(exported, tmp_path / "damaged")
    for graph in damaged.glob("*.onnx"):
        graph.write_bytes(graph.read_bytes()[:-9])
    shutil.copytree(damaged, folder, dirs_exist_ok=True)
    eventually(lambda: "Keeping hypest-net@" in caplog.text)
    shutil.copytree(exported, folder, dirs_exist_ok=True)
    eventually(lambda: slot.grader.manifest.model_id == new_id and (tmp_path / "spare").exists())
    assert slot.grader.grade(leaf("severe")).model == new_id
    assert old.grade(leaf("severe")).label == "severe"  # as a frame that was under way would
    freed = weakref.ref(old)
    del old
    assert freed() is None

    shutil.copytree(DEMO_FOLDER, folder, dirs_exist_ok=True)
    eventually(lambda: "now holds a demo model" in caplog.text)
    stop.set()
    for unusable in (DEMO_FOLDER, damaged):
        shutil.copytree(unusable, folder, dirs_exist_ok=True)
        restarted = model_slot.ModelSlot(str(folder), Grader.open, tmp_path / "spare")
        assert restarted.grader.grade(leaf("severe")).model == new_id


def test_readings_name_the_new_model_after_a_switch(exported, tmp_path):
    folder = shutil.copytree(DEMO_FOLDER, tmp_path / "model")
    write_leaf(tmp_path / "drop/0.jpg")
    with monitoring(folder, tmp_path / "drop", "--store", tmp_path / "store") as running:
        assert running.until(status="ok")["model"].startswith("hypest-net@")
        shutil.rmtree(folder)
        shutil.copytree(exported, folder)
        eventually(lambda: "Switched" in running.process.stderr.readline())
        write_leaf(tmp_path / "drop/1.jpg", "severe")
        assert running.until(status="ok")["model"] == ModelFolder.open(exported).manifest.model_id


def test_output_to_a_full_disk_stops_nothing(video, tmp_path):
    with Path("/dev/full").open("w") as full:
        subprocess.run([*COMMAND, "monitor", "demo", video, "--store", tmp_path], stdout=full, stderr=full)
    assert len(list(stored_readings(tmp_path))) == 10


def test_a_long_frame_holds_up_no_other_camera_and_feeds_the_watchdog(video, tmp_path, monkeypatch):
    heard, shown, score = [], [], Runner.run
    monkeypatch.setattr(monitor, "STUCK_S", 0.9)
    monkeypatch.setattr(systemd, "notify", heard.append)

    def slowly(runner, tiles):
        for _ in range(25 * (len(tiles) > 1)):
            time.sleep(0.1)
            score(runner, tiles[:1])
        return score(runner, tiles)

    monkeypatch.setattr(Runner, "run", slowly)
    wide = write_video(tmp_path / "wide.mp4", [np.hstack([leaf()] * 2)])
    with Box.of("demo", [str(wide), str(video)]).overridden(store=str(tmp_path)).monitor() as running:
        running.run(shown.append)
    assert [reading.tiles for reading in shown] == [1] * 10 + [2] and heard.count("WATCHDOG=1") >= 2
