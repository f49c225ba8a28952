"""`install-jetson.sh --download`, against a local index whose packages have environment markers."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT, run

SCRIPT = ROOT / "runtime/install-jetson.sh"
MARKERS = {
    "python_312": "python_version == '3.12'",
    "before_python_312": "python_version < '3.12'",
    "arm": "platform_machine == 'aarch64'",
    "intel": "platform_machine == 'x86_64'",
    "linux": "sys_platform == 'linux'",
    "windows": "sys_platform == 'win32'",
}
BUILD_BACKEND = """
import shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy("edgepest-1-py3-none-any.whl", wheel_directory)
    return "edgepest-1-py3-none-any.whl"
"""


def write_wheel(directory: Path, name: str, version: str, *requirements: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(metadata))
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")


@pytest.fixture
def local_index(tmp_path, monkeypatch):
    """pip's only index, named in its configuration file."""
    index = tmp_path / "index"
    run(sys.executable, "-m", "pip", "download", "--dest", tmp_path, "uv<1", "pip", cwd=tmp_path)
    for name in ("uv", "pip"):
        (index / name).mkdir(parents=True)
        shutil.move(next(tmp_path.glob(f"{name}-*.whl")), index / name)
    packages = [("numpy", "1.26"), ("numpy", "2"), ("cuda_bindings", "13")]
    packages += [(name, "1") for name in MARKERS]
    packages += [("library", "1", *(f"{name}; {marker}" for name, marker in MARKERS.items()))]
    for name, *metadata in packages:
        write_wheel(index / name.replace("_", "-"), name, *metadata)
    for project in index.iterdir():
        links = [f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in project.iterdir()]
        (project / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {index.as_uri()}\nextra-index-url =\n")
    for variable in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))


@pytest.mark.usefixtures("local_index")
def test_download_evaluates_transitive_markers_for_the_device(tmp_path):
    checkout, wheels = tmp_path / "checkout", tmp_path / "wheels"
    write_wheel(checkout, "edgepest", "1", "library; platform_machine == 'aarch64'", "opencv-python", "numpy")
    (checkout / "backend.py").write_text(BUILD_BACKEND)
    (checkout / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    (checkout / "runtime").mkdir()
    script = shutil.copy(SCRIPT, checkout / "runtime")

    run(script, "--download", wheels, "--jetpack", 7, "--python", sys.executable, cwd=tmp_path)

    versions = dict(wheel.name.split("-")[:2] for wheel in wheels.glob("*.whl"))
    assert versions.pop("pip")
    assert versions == {
        **dict.fromkeys(("edgepest", "library", "python_312", "arm", "linux"), "1"),
        "numpy": "1.26",
        "cuda_bindings": "13",
    }
    assert (wheels / "edgepest-lock.txt").read_text().startswith("# Python 3.12 on aarch64\n")


@pytest.mark.parametrize(
    ("option", "value", "expected_error"),
    [
        ("--jetpack", "5", "--jetpack must be 6 or 7; got 5."),
        ("--arch", "armv7", "--arch must be aarch64 or x86_64; got armv7."),
        ("--download", "", "--download needs a value."),
    ],
)
def test_download_rejects_invalid_options(tmp_path, option, value, expected_error):
    result = run(SCRIPT, "--download", "wheels", option, value, cwd=tmp_path, status=2)
    assert result.stderr == f"Error: {expected_error}\n"
    assert not (tmp_path / "wheels").exists()
