"""The steady grade, frozen pictures, repeated faults, hours, the clock and heat."""

import threading
import time
from datetime import datetime, timezone
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import camera_reading, eventually, leaf, mosaic

from edgepest.core import images
from edgepest.runtime.box import heat
from edgepest.runtime.box.frozen import Freeze
from edgepest.runtime.box.hours import Hours
from edgepest.runtime.box.repeats import Repeats
from edgepest.runtime.box.steady import Steady
from edgepest.runtime.clock import Clock, Moment
from edgepest.runtime.sensors import Sensors
from edgepest.runtime.sources.cameras import Camera
from edgepest.runtime.sources.frames import Frame
from edgepest.runtime.store.reader import stored_readings
from edgepest.workflows.box import Box

GRADES = ["healthy", "mild", "moderate", "severe"]
JUNE = datetime(2026, 6, 1, 12, tzinfo=timezone.utc).timestamp()
grades = st.sampled_from(GRADES)


def steady_labels(labels, ordered=True, window_s=30, every_s=10):
    steady = Steady(GRADES, ordered, window_s)
    return [steady.add(label, n * every_s, 60)[0] for n, label in enumerate(labels)]


@given(
    usual=grades,
    odd=grades,
    at=st.integers(0, 20),
    ordered=st.booleans(),
    every_s=st.sampled_from([1, 10, 50]),
)
def test_one_odd_frame_changes_nothing(usual, odd, at, ordered, every_s):
    shown = steady_labels([usual] * at + [odd] + [usual] * 20, ordered, every_s=every_s)
    assert set(shown) <= {None, usual} and shown[-1] == usual


@given(before=st.lists(grades, max_size=30), now=grades, ordered=st.booleans())
def test_a_lasting_change_is_followed(before, now, ordered):
    assert steady_labels(before + [now] * 5, ordered)[-1] == now


def test_a_leaf_between_two_grades_does_not_flicker():
    assert len(set(steady_labels(["mild", "moderate"] * 20)[5:])) == 1


def test_a_steady_grade_lapses_and_must_be_earned_again():
    shown = steady_labels(["severe"] * 3 + [None] * 7 + ["healthy"] * 3)
    assert shown == [None] * 2 + ["severe"] * 7 + [None] * 3 + ["healthy"]


def test_a_held_picture_is_frozen_after_half_an_hour_and_a_still_leaf_never():
    rng, held, still, stamped = np.random.default_rng(0), Freeze(1800), Freeze(1800), leaf()
    for minute in range(60):
        stamped[:12, :80] = rng.integers(0, 255)
        assert held.is_frozen(stamped, 60 * minute) == (minute >= 30)
        noisy = np.clip(leaf() + rng.normal(0, 1, leaf().shape), 0, 255).round().astype(np.uint8)
        assert not still.is_frozen(noisy, 60 * minute)
    assert not held.is_frozen(leaf(seed=1), 3600)


def test_a_night_is_a_few_rows_that_count_every_reading():
    dark = {"status": "dark", "label": None, "probabilities": {}}
    repeats, night = Repeats(), [camera_reading(**dark, monotonic_s=s) for s in range(0, 36_000, 10)]
    stored = [row for reading in [*night, camera_reading()] for row in repeats.add(reading)]
    assert sum(row.repeats for row in stored[:-1]) == 3600 and len(stored) <= 62 and stored[-1].label


@pytest.mark.parametrize(
    ("text", "inside"),
    [
        ("06:00-20:00", range(6, 20)),
        ("22-2", [0, 1, 22, 23]),
        ("6:00 – 8:00, 17：00-24:00", [6, 7, *range(17, 24)]),
    ],
)
def test_active_hours_are_local_and_wait_for_a_trusted_clock(text, inside):
    day = [datetime(2026, 6, 1, hour).astimezone() for hour in range(24)]
    assert [wall.hour for wall in day if Hours.parse(text).include(Moment(wall, True, 0))] == list(inside)
    assert all(Hours.parse(text).include(Moment(wall, False, 0)) for wall in day)


def test_trust_in_the_clock_outlasts_the_link_but_not_a_jump():
    clock, answers = Clock(), []
    for unix_s, monotonic_s, synchronised in [
        (5, 5, False),
        (JUNE, 9, True),
        (JUNE + 9e4, 9 + 9e4, False),
        (JUNE, 1e5, False),
    ]:
        clock.read = lambda answer=(unix_s, monotonic_s, synchronised): answer
        answers.append(clock.now().trusted)
    assert answers == [False, True, True, False]
    flat_battery = Clock(always_trusted=True)
    flat_battery.read = lambda: (5, 5, False)
    assert not flat_battery.now().trusted


def test_heat_lengthens_the_interval_until_the_box_has_cooled():
    temperatures = iter([70, 84, 85, 80, 76, 74, 80, None])
    thermostat, paces = heat.Thermostat(SimpleNamespace(temperature_c=lambda: next(temperatures)), 85), []
    for minute in range(8):
        thermostat.update(60 * minute)
        paces.append(thermostat.pace(10))
    assert paces == [10, 10, 40, 40, 40, 10, 10, 10]


class StillCamera:
    """Runs the monitor on one unchanging picture, until the test has seen enough."""

    def __init__(self, store, picture, **settings):
        self.box, self.picture = (
            Box.of("demo", ["still"]).overridden(store=str(store), flush_s=0, **settings),
            picture,
        )
        self.connected, self.paces, self.readings = False, set(), []

    def frames(self, by):
        self.connected = True
        try:
            while not by.stop.wait(0.02):
                self.paces.add(by.pace(10))
                yield Frame(self.picture)
        finally:
            self.connected = False

    def until(self, **wanted):
        self.readings.clear()
        return eventually(lambda: any(wanted.items() <= r.to_dict().items() for r in self.readings))

    def __enter__(self):
        cameras = {"still": (Camera("still", "live", 0.02, self.frames), self.box.config.cameras()[0])}
        self._opened = self.box.monitor(cameras=cameras)
        self._monitor = self._opened.__enter__()
        self._thread = threading.Thread(target=self._monitor.run, args=[self.readings.append])
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._monitor.stop()
        self._thread.join()
        self._opened.__exit__(*error)


@pytest.mark.parametrize(("picture", "status"), [(leaf(), "frozen"), (leaf() // 8, "dark")])
def test_a_picture_that_never_changes_loses_its_grade(tmp_path, picture, status):
    with StillCamera(tmp_path, picture, frozen_s=0.2):
        time.sleep(1)
    last = list(stored_readings(tmp_path))[-1]
    assert (last.status, last.label, last.steady_label) == (status, None, None)


def test_a_hot_box_slows_its_cameras_and_logs_its_temperature(tmp_path, monkeypatch):
    monkeypatch.setattr(Sensors, "temperature_c", lambda self: 91.5)
    with StillCamera(tmp_path, leaf()) as camera:
        camera.until(status="ok", temperature_c=91.5)
    assert camera.paces == {40}


def test_a_box_that_boots_in_1970_mends_its_times_and_then_keeps_its_hours(tmp_path, monkeypatch):
    noon, offset_s = datetime(2026, 6, 1, 12).timestamp() - time.monotonic(), [0]
    monkeypatch.setattr(
        Clock, "read", lambda self: ((now := time.monotonic()) + offset_s[0], now, offset_s[0] > 0)
    )
    with StillCamera(tmp_path, leaf(), active_hours="11:00-13:00") as camera:
        camera.until(status="ok", clock_trusted=False)
        offset_s[0] = noon
        camera.until(status="ok", clock_trusted=True)
        assert all(
            r.clock_trusted and abs(r.unix_s - r.monotonic_s - noon) < 0.01 for r in stored_readings(tmp_path)
        )
        offset_s[0] = noon + 2 * 3600
        camera.until(status="inactive")
        assert not camera.connected
        offset_s[0] = noon + 24 * 3600
        camera.until(status="ok")


def test_a_camera_that_drops_to_a_smaller_size_is_graded_at_the_first_scale(tmp_path):
    with StillCamera(tmp_path, mosaic([leaf("severe")], (896, 448))) as camera:
        camera.until(tiles=8, steady_label="severe")
        camera.picture = images.halved(camera.picture)
        time.sleep(1)
    last = list(stored_readings(tmp_path))[-1]
    assert (last.status, last.tiles) == ("ok", 8)
