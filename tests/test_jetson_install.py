"""The install script, on a Python that has JetPack 6's versions of everything that matters."""

import json
import os
import platform
import re
import sys
from pathlib import Path

import pytest
from support import ROOT, need, run, touch

SCRIPT = ROOT / "runtime/install-jetson.sh"
VERSIONS = """
import importlib.util, sys, numpy
print(sys.version_info[:2], importlib.util.find_spec("cv2").origin, numpy.__version__)
"""


@pytest.fixture(scope="module")
def system_python():
    python = os.environ.get("EDGEPEST_JETPACK_PYTHON")
    need(python, "a Python 3.10 with NumPy 1.21.5 and OpenCV 4.8, named by EDGEPEST_JETPACK_PYTHON")
    return Path(python)


def test_the_base_install_resolves_to_aarch64_wheels(tmp_path):
    run(SCRIPT, "--download", tmp_path, "--python", sys.executable, cwd=tmp_path)
    names = {path.name for path in tmp_path.iterdir()} - {"install-jetson.sh", "edgepest-lock.txt"}
    assert all(re.search(r"(aarch64|none-any)\.whl$", name) for name in names)
    versions = dict(name.lower().split("-")[:2] for name in names)
    assert [versions[name].split(".")[0] for name in ("numpy", "cuda_python")] == ["1", "12"]
    assert versions["onnxruntime"].startswith("1.23") and "av" in versions
    assert "exceptiongroup" in versions  # anyio requires it only before Python 3.11
    assert not any(name.startswith(("opencv", "torch")) for name in versions)


@pytest.fixture(scope="module")
def venv(system_python, tmp_path_factory):
    """Installed offline, from wheels downloaded under the tests' Python into a directory with stale ones."""
    wheels, venv = tmp_path_factory.mktemp("carried wheels"), tmp_path_factory.mktemp("device") / "edgepest"
    for name in ("edgepest-0.0.1", "pip-1.0", "rich-999.0"):
        (wheels / f"{name}-py3-none-any.whl").write_text("an invalid wheel, which must not be installed")
    run(SCRIPT, "--download", wheels, "--arch", platform.machine(), "--python", sys.executable, cwd=wheels)
    run("bash", "install-jetson.sh", "--wheels", ".", "--venv", venv, "--python", system_python, cwd=wheels)
    return venv


def test_jetpacks_opencv_and_numpy_are_left_alone(system_python, venv):
    pythons = (system_python, venv / "bin/python")
    (system, old), (seen, new) = (
        run(python, "-c", VERSIONS, cwd=venv).stdout.rsplit(maxsplit=1) for python in pythons
    )
    assert seen == system and seen.startswith("(3, 10)")
    assert old == "1.21.5" and new.startswith("1.")


def test_old_libraries_run_a_model_from_the_newest_tools(venv, exported, prepared, leaves):
    command = venv / "bin/edgepest"
    for precision in ("fp32", "int8"):
        scores = json.loads(
            run(command, "eval", exported, leaves, "--precision", precision, "--json", cwd=venv).stdout
        )
        assert scores["backend"] == "onnxruntime" and scores["accuracy"] > 0.6
    assert "severe" in run(command, "demo", "--seconds", 1, "--store", "store", cwd=venv).stdout
    assert len(run(command, "readings", "store", cwd=venv).stdout.splitlines()) == 8
    assert (
        "pass"
        in run(
            command, "bench", prepared / "hypest-net", "--seconds", 0.05, "--target-ms", 9999, cwd=venv
        ).stdout
    )
    assert "4.8." in run(command, "doctor", cwd=venv).stdout
    assert "TensorRT is not installed" in run(command, "build", exported, cwd=venv, status=2).stderr


def test_old_libraries_pass_the_decoding_tests(venv):
    run(venv / "bin/python", "-m", "pip", "install", "pytest", "hypothesis", "filelock", cwd=venv)
    tests = [ROOT / f"tests/test_{name}.py" for name in ("images", "video", "packets", "local_cameras")]
    tests.append(f"{ROOT}/tests/test_rtsp.py::test_digest_login_succeeds_and_a_wrong_password_is_tried_once")
    summary = run(
        venv / "bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, cwd=venv
    ).stdout
    assert " passed" in summary


def test_the_script_refuses_what_would_go_wrong(system_python, tmp_path):
    (tmp_path / "mine.txt").touch()
    for options, message in [
        (["--venv", tmp_path], "in use"),
        (["--wheels", tmp_path], "not made by --download"),
    ]:
        arguments = ("--venv", tmp_path / "new", "--python", system_python, *options)
        assert message in run(SCRIPT, *arguments, cwd=tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_install_rejects_wheels_for_another_device(system_python, tmp_path):
    touch(tmp_path, "edgepest-1-py3-none-any.whl", "pip-1-py3-none-any.whl")
    (tmp_path / "edgepest-lock.txt").write_text("# Python 3.12 on aarch64\n")
    options = ("--wheels", tmp_path, "--venv", tmp_path / "venv", "--python", system_python)
    error = run(SCRIPT, *options, cwd=tmp_path, status=2).stderr
    assert "wheels for Python 3.12 on aarch64" in error and f"is Python 3.10 on {platform.machine()}" in error
    assert not (tmp_path / "venv").exists()


def test_the_container_file_copies_all_that_its_install_needs(system_python, tmp_path, monkeypatch):
    """No container engine is needed: its COPY lines and install step are run here."""
    monkeypatch.setenv("PIP_COMPILE", "0")  # compiling bytecode would be most of the test's time
    text = (ROOT / "runtime/Containerfile").read_text()
    for *sources, target in (line.split()[1:] for line in text.splitlines() if line.startswith("COPY ")):
        (tmp_path / target[1:]).mkdir(parents=True, exist_ok=True)
        run(
            "cp",
            "-r",
            *(f"{s}/." if (ROOT / s).is_dir() else s for s in sources),
            tmp_path / target[1:],
            cwd=ROOT,
        )
    script, venv = re.search(r" /(\S+\.sh) --venv /(\S+)", text).groups()
    run(tmp_path / script, "--venv", tmp_path / venv, "--python", system_python, cwd=tmp_path)
    entry = json.loads(re.search(r"ENTRYPOINT (.*)", text)[1])[0]
    assert run(tmp_path / entry[1:], "--version", cwd=tmp_path).stdout.startswith("edgepest ")
