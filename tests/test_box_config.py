import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, edgepest, refusal

from edgepest.core.errors import BadInput
from edgepest.core.folder import DEMO_FOLDER
from edgepest.runtime.box.config import BoxConfig, CameraConfig
from edgepest.runtime.store.reader import stored_readings
from edgepest.workflows.box import Box

TWO_CAMERAS = """model = "demo"
interval_s = 10

[[camera]]
name = "一号"
source = "rtsp://viewer:s3cret@127.0.0.1:9/a"
region = [
    0, 0,
    1, 1,
]

[[camera]]
source = "rtsp://127.0.0.1:9/b"
interval_s = 2
"""


def test_the_shipped_config_runs(video, tmp_path):
    shutil.copytree(DEMO_FOLDER, tmp_path / "model")
    text = (ROOT / "runtime/cpu-box.toml").read_text()
    config = tmp_path / "box.toml"
    config.write_text(re.sub(r'"rtsp://.*\npassword_env.*', f'"{video.name}"', text))
    edgepest("monitor", "--config", config)
    (reading,) = stored_readings(tmp_path / "store")
    assert (reading.box, reading.field, reading.plot, reading.camera) == ("box-07", "north", "A", "row-3")
    (feature,) = edgepest("readings", tmp_path / "store", "--geojson").whole["features"]
    assert feature["geometry"]["coordinates"] == [102.542, 24.3521]


def test_every_key_is_documented():
    page = (ROOT / "docs/box-config.md").read_text()
    assert not [key for key in {**BoxConfig.model_fields, **CameraConfig.model_fields} if key not in page]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_notepad_saves_it(tmp_path, encoding):
    (tmp_path / "box.toml").write_text(TWO_CAMERAS, encoding, newline="\r\n")
    cameras = Box.read(tmp_path / "box.toml").cameras()
    assert {name: camera.interval_s for name, (camera, _) in cameras.items()} == {
        "一号": 10,
        "rtsp://127.0.0.1:9/b": 2,
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("interval_s = 10", "intervall_s = 10", "line 2: intervall_s: unknown key. Did you mean interval_s?"),
        ("interval_s = 2", "intervall_s = 2", "line 14: camera.2.intervall_s: unknown key"),
        ("interval_s = 2", 'store = "here"', "line 14: camera.2.store: unknown key. Move it above"),
        ("interval_s = 2", "interval_s = -2", "line 14"),
        ("interval_s = 2", "interval_s = true", "line 14"),
        ("interval_s = 10", 'backend = "cuda"', "line 2: backend: use one of auto"),
        ("interval_s = 10", 'models = ["demo"]', "give model or models, not both"),
        ("rtsp://viewer:s3cret@127.0.0.1:9/a", "rtsp:/viewer:s3cret@127.0.0.1:9/", "line 6"),
        ("rtsp://viewer:s3cret@127.0.0.1:9/a", "viewer:s3cret@127.0.0.1:9/", "line 6"),
        ("interval_s = 2", "interval_s = nan", "line 14"),
        ("interval_s = 2", "interval_s = ", "line 14"),
        ("interval_s = 2", 'active_hours = "6am-8pm"', "24-hour clock"),
        ("interval_s = 2", "latitude = 24", "line 12: camera.2: give both latitude and longitude"),
        ("interval_s = 2", 'name = "一号"', "line 13: A camera is given twice"),
        ("interval_s = 2", 'password_env = "NOT_SET_ANYWHERE"', "is not set"),
        (
            "    1, 1,",
            "    1920, 1080,",
            "line 7: camera.1.region: write [left, top, right, bottom] as shares",
        ),
        ('model = "demo"', "", "No model is named"),
        ('model = "demo"', "format_version = 2", "line 1: format_version"),
        ("rtsp://127.0.0.1:9/b", "no.mp4", "line 13: There is no video file"),
        ("rtsp://127.0.0.1:9/b", ".", "The store is inside the watched folder"),
        ("rtsp://viewer", "ftp://viewer", "line 6: ftp://127.0.0.1:9/a is not a kind of camera"),
    ],
)
def test_a_slip_is_refused_with_its_line(tmp_path, old, new, expected):
    (tmp_path / "box.toml").write_text(TWO_CAMERAS.replace(old, new))
    message = refusal("monitor", "--config", tmp_path / "box.toml")
    assert expected in message and "s3cret" not in message
    assert [path.name for path in tmp_path.iterdir()] == ["box.toml"]


def test_two_usb_cameras_must_be_named_for_good(tmp_path):
    (tmp_path / "box.toml").write_text('model = "demo"\n[[camera]]\nsource = 0\n[[camera]]\nsource = 2')
    assert "/dev/v4l/by-id" in refusal("monitor", "--config", tmp_path / "box.toml")


@given(at=st.integers(0, len(TWO_CAMERAS)), cut=st.integers(0, 12), put=st.text('[]"=\n0a.', max_size=3))
def test_any_damage_gives_a_config_or_a_message(tmp_path_factory, at, cut, put):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_text(TWO_CAMERAS[:at] + put + TWO_CAMERAS[at + cut :])
    try:
        assert Box.read(path).cameras()
    except BadInput as error:
        assert str(path) in str(error)
