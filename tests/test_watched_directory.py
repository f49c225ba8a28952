"""A directory that a trail camera uploads to."""

import hashlib
import os
import shutil
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from camera_support import JPEG, open_frames
from PIL import Image
from support import camera_reading, edgepest, monitoring, write_leaf

from edgepest.core import images, memory
from edgepest.runtime.grader import Grader
from edgepest.runtime.sources import watched_directory
from edgepest.runtime.sources.frames import Frame
from edgepest.runtime.store.writer import Store


@pytest.fixture
def drop(tmp_path, monkeypatch):
    monkeypatch.setattr(watched_directory, "POLL_INTERVAL_S", 0.02)
    (tmp_path / "drop").mkdir()
    return tmp_path / "drop"


def test_a_watched_directory_waits_for_a_photo_to_be_whole(drop):
    (drop / "IMG_1.JPG").write_bytes(JPEG[: len(JPEG) // 2])
    threading.Timer(0.5, (drop / "IMG_1.JPG").write_bytes, [JPEG]).start()
    with open_frames(drop) as frames:
        assert (next(frames).picture == images.decode(JPEG)).all()


def test_a_photo_that_stays_cut_off_gets_its_reason(drop, monkeypatch):
    monkeypatch.setattr(watched_directory, "UPLOAD_TIMEOUT_S", 0.1)
    (drop / "IMG_1.JPG").write_bytes(JPEG[: len(JPEG) // 2])
    with open_frames(drop) as frames:
        assert "cut off" in next(frames).reason


def test_each_photo_is_graded_once_across_restarts_and_left_in_place(drop, tmp_path):
    def graded():
        rows = edgepest("monitor", "demo", drop, "--store", tmp_path / "s", "--seconds", 1, "--json").rows
        return [(Path(row["source"]).name, row["label"]) for row in rows]

    write_leaf(drop / "100MEDIA/一.JPG", "severe")
    assert graded() == [("一.JPG", "severe")]
    write_leaf(drop / "2.jpg", "healthy")
    assert graded() == [("2.jpg", "healthy")]
    assert graded() == [] and len(list(drop.rglob("*.*"))) == 2


def test_a_card_that_is_mounted_late(drop):
    with open_frames(f"{drop}/card/") as frames:
        assert next(frames).status == "no_signal"
        write_leaf(drop / "card/1.jpg")
        assert isinstance(next(frames), Frame)


def test_a_photo_a_day_earns_a_steady_grade_across_restarts_and_it_ages_with_the_photo(drop, tmp_path):
    for number, hours_ago in enumerate((70, 46, 22)):
        os.utime(write_leaf(drop / f"{number}.jpg", "severe", number), (time.time() - 3600 * hours_ago,) * 2)
        (row,) = edgepest("monitor", "demo", drop, "--store", tmp_path / "s", "--seconds", 0.5, "--json").rows
    assert (row["steady_label"], row["lapse_s"]) == ("severe", pytest.approx(4 * 3600, abs=60))


def test_a_photo_that_cannot_be_graded_stops_nothing_and_is_not_met_again(drop, tmp_path, monkeypatch):
    monkeypatch.setattr(Grader, "grade_decoded", lambda *_: 1 / 0)
    write_leaf(drop / "1.jpg")
    arguments = ("monitor", "demo", drop, "--store", tmp_path / "s", "--seconds", 0.5, "--json")
    assert [row["status"] for row in edgepest(*arguments, status=1).rows] == ["unreadable"]
    assert not edgepest(*arguments).rows


def test_a_heap_of_photos_ends_at_the_grade_of_the_last_ones_with_a_picture_to_match(tmp_path):
    grades = ["severe", "severe", "healthy", *["healthy"] * 9, "severe", "severe"]
    for number, grade in enumerate(grades):
        os.utime(
            write_leaf(tmp_path / f"in/{number}.jpg", grade, number), (time.time() - 9 + number / 10,) * 2
        )
    with monitoring("demo", tmp_path / "in", "--store", tmp_path / "store") as monitor:
        last = monitor.until(source=str(tmp_path / "in/13.jpg"))
    assert last["steady_label"] == "severe"
    assert [row["label"] for row in monitor.rows[1:] if row["evidence"]] == ["healthy", "severe"]


def run_monitor(directory, status=0):
    arguments = ("--store", directory.parent / "store", "--seconds", 0.5, "--json")
    return edgepest("monitor", "demo", directory, *arguments, status=status).rows


def test_links_and_copies_of_an_image_give_one_reading(drop):
    image_path = write_leaf(drop / "3.jpg", "severe")
    (drop / "0-lastsnap.jpg").symlink_to("3.jpg")
    shutil.copy(image_path, drop / "uploaded-again.jpg")
    assert [(row["source"], row["steady_label"]) for row in run_monitor(drop)] == [(str(image_path), None)]
    image_path.rename(drop / "renamed.jpg")
    assert run_monitor(drop) == []


def test_new_content_with_the_same_name_size_and_time_is_graded(drop):
    for grade in ("healthy", "severe"):
        path = write_leaf(drop / "snapshot.jpg", grade)
        path.write_bytes(path.read_bytes().ljust(100_000, b"\0"))
        os.utime(path, (1_700_000_000, 1_700_000_000))
        assert [row["label"] for row in run_monitor(drop)] == [grade]


def test_restart_reads_no_graded_file(drop, monkeypatch):
    write_leaf(drop / "1.jpg")
    assert len(run_monitor(drop)) == 1
    monkeypatch.setattr(images, "read_bytes", lambda path: pytest.fail(f"{path} was read"))
    assert run_monitor(drop) == []


def test_file_recorded_by_a_version_1_store_is_not_graded_again(drop):
    status = write_leaf(drop / "1.jpg").stat()
    key = hashlib.sha256(f"1.jpg {status.st_size} {int(status.st_mtime)}".encode()).hexdigest()[:24]
    with closing(Store(drop.parent / "store", 100)) as store:
        store.add(camera_reading(camera=str(drop)), file_keys=(key,))
        store.flush()
    assert run_monitor(drop) == []


def test_directory_that_returns_without_a_new_image_ends_its_outage(drop):
    write_leaf(drop / "1.jpg")
    with open_frames(drop) as frames:
        assert isinstance(next(frames), Frame)
        drop.rename(drop.with_name("elsewhere"))
        assert next(frames).status == "no_signal"
        drop.with_name("elsewhere").rename(drop)
        assert next(frames).status == "idle"


def test_steady_grade_returns_with_the_directory_after_a_restart(drop):
    def get_last_row():
        return edgepest("monitor", "demo", f"{drop}/", "--store", store, "--seconds", 0.5, "--json").rows[-1]

    store = drop.parent / "store"
    for seed in range(3):
        write_leaf(drop / f"{seed}.jpg", "severe", seed)
    assert get_last_row()["steady_label"] == "severe"
    drop.rename(drop.with_name("elsewhere"))
    assert get_last_row()["status"] == "no_signal"
    drop.with_name("elsewhere").rename(drop)
    row = get_last_row()
    assert (row["status"], row["label"], row["steady_label"]) == ("idle", None, "severe")


def test_image_too_large_for_memory_is_reported_once_and_blocks_no_other(drop, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 200_000_000)
    Image.new("1", (6000, 6000)).save(drop / "1.png")
    write_leaf(drop / "2.jpg", "severe")
    large, ordinary = run_monitor(drop, status=1)
    assert "not enough memory" in large["reason"] and ordinary["label"] == "severe"
    assert run_monitor(drop) == []


def test_available_memory_respects_a_parent_cgroup_limit(tmp_path, monkeypatch):
    (tmp_path / "system.slice/edgepest.service").mkdir(parents=True)
    (tmp_path / "system.slice/edgepest.service/memory.max").write_text("max\n")
    (tmp_path / "system.slice/memory.max").write_text("1000000\n")
    (tmp_path / "system.slice/memory.stat").write_text("anon 300000\nfile 650000\n")
    (tmp_path / "membership").write_text("0::/system.slice/edgepest.service\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert memory.get_available_bytes() == 700_000
