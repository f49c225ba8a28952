"""The systemd unit, and the options that `run-container.sh` passes to a stub of docker."""

import configparser
import os
from itertools import pairwise

import pytest
from support import ROOT, run, touch


def test_service_has_gpu_groups_and_signals_only_the_monitor():
    (unit := configparser.ConfigParser()).read(ROOT / "runtime/edgepest.service")
    assert unit["Service"]["SupplementaryGroups"].split() == ["video", "render"]
    assert unit["Service"]["KillMode"] == "mixed"
    assert unit["Service"].getint("TimeoutStopSec") >= 30


@pytest.fixture
def run_container(tmp_path, monkeypatch):
    """Run the script with `tmp_path` as the host's root and working directory; return docker's arguments."""
    (docker := tmp_path / "docker").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("EDGEPEST_HOST_ROOT", str(tmp_path))
    script = ROOT / "runtime/run-container.sh"
    return lambda *arguments: run(script, *arguments, cwd=tmp_path).stdout.splitlines()


def get_option_values(arguments: list[str], option: str) -> list[str]:
    return [value for name, value in pairwise(arguments) if name == option]


def test_container_gets_the_time_zone_cameras_and_secrets(run_container, tmp_path):
    mounts = ["etc/localtime", "etc/nv_tegra_release", "tmp/argus_socket", "dev/v4l"]
    touch(tmp_path, *mounts, "dev/video0", "dev/video2")
    (tmp_path / "secrets.env").write_text("CAMERA_PASSWORD=hunter2\n")

    arguments = run_container("monitor", "--config", "north field.toml")

    expected_volumes = [f"{tmp_path}:/box", *(f"{tmp_path}/{path}:/{path}:ro" for path in mounts)]
    assert get_option_values(arguments, "--volume") == expected_volumes
    assert get_option_values(arguments, "--device") == [f"{tmp_path}/dev/video0", f"{tmp_path}/dev/video2"]
    assert get_option_values(arguments, "--env-file") == ["secrets.env"]
    assert "hunter2" not in " ".join(arguments)
    assert arguments[-4:] == ["edgepest", "monitor", "--config", "north field.toml"]


def test_container_omits_what_the_host_lacks(run_container, tmp_path):
    arguments = run_container()
    assert get_option_values(arguments, "--volume") == [f"{tmp_path}:/box"]
    assert not {"--device", "--env-file"} & set(arguments)
