import re
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, edgepest, refusal

from edgepest.core.errors import BadInput
from edgepest.core.secrets import Address, public_url
from edgepest.fleet.config import Rule
from edgepest.workflows.box import Box
from edgepest.workflows.referred import resolve_webhook


@given(password=st.text(st.characters(codec="utf-8", exclude_characters="%/?"), min_size=1))
def test_any_password_reaches_the_camera_and_no_further(password):
    url = f"rtsp://viewer:{password}@127.0.0.1:554/leaf"
    assert public_url(url) == "rtsp://127.0.0.1:554/leaf"
    parts = urlsplit(sent := Address.parse(url).with_login())
    assert (unquote(parts.password), parts.hostname) == (password, "127.0.0.1")
    assert Address.parse(sent).with_login() == sent


@pytest.mark.parametrize(
    "arguments",
    [
        ["monitor", "rtsp://u:s3cret@127.0.0.1/a", "0"],
        ["monitor", "demo", "ftp://u:s3cret@127.0.0.1/a"],
        ["monitor", "demo", "rtsp://127.0.0.1/a?password=x@s3cret"],
        ["monitor", "demo", "rtsp://u:s3cret@127.0.0.1/live@main"],
        ["grade", "demo", ROOT / "README.md", "rtsp://u:s3cret@127.0.0.1/a"],
        ["readings", "store", "rtsp://u:my s3cret word@127.0.0.1/a"],
    ],
)
def test_a_password_in_the_wrong_place_is_refused_and_not_repeated(arguments):
    run = edgepest(*arguments, status=2)
    assert "Error" in run.err and "s3cret" not in run.err + run.out


def test_any_parameter_may_be_the_password():
    assert (
        public_url("rtsp://127.0.0.1/a?pw=s3cret&channel=2&p2=7")
        == "rtsp://127.0.0.1/a?pw=***&channel=2&p2=***"
    )
    sources = [f"rtsp://127.0.0.1/user=a_password=s3cret_channel={n}.sdp" for n in (1, 2)]
    names = list(Box.of("demo", sources).cameras())
    assert names == ["rtsp://127.0.0.1/user=*** #1", "rtsp://127.0.0.1/user=*** #2"]


def test_documented_examples_have_no_password_in_a_url():
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("runtime/*")]
    examples = [
        (path.name, url)
        for path in paths
        for url in re.findall(r"\w+://[^\s/@]+:[^\s/@]+@", path.read_text())
    ]
    assert not examples


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rtsp://viewer@127.0.0.1/a", "--password-env", "s3cret"], "is not set"),
        (["rtsp://viewer@127.0.0.1/a", "--password-file", "s3cret"], "does not exist"),
        (["rtsp://viewer:s3cret@127.0.0.1/a", "--password-env", "PATH"], "No source takes a password_env"),
        (["rtsp://127.0.0.1/a", "--ca-file", "camera.pem"], "No source takes a ca_file"),
        (["http://127.0.0.1/a?password={password}"], "no password file or variable"),
        (["rtsp://viewer:s3cret@127.0.0.1:port/a"], "no valid host and port"),
    ],
)
def test_monitor_rejects_unusable_login_options(arguments, message, tmp_path):
    error = refusal("monitor", "demo", *arguments, "--store", tmp_path)
    assert message in error and "s3cret" not in error


def test_webhook_comes_from_a_variable_or_a_file(tmp_path, monkeypatch):
    url = "https://chat.example/hooks/s3cret"
    monkeypatch.setenv("WEBHOOK", url)
    (tmp_path / "webhook").write_text(f"{url} \r\n", encoding="utf-8-sig")
    for source in ({"webhook_env": "WEBHOOK"}, {"webhook_file": "webhook"}):
        assert resolve_webhook(tmp_path / "box.toml", Rule(name="a", when="plant", **source)).webhook == url
    monkeypatch.setenv("WEBHOOK", "s3cret")
    with pytest.raises(BadInput, match="'a' is not an http"):
        resolve_webhook(None, Rule(name="a", when="plant", webhook_env="WEBHOOK"))
