"""The base install, as a box gets it: outside the checkout and with no torch."""

import json
import shutil
import sys

import pytest
from support import ROOT, need, run, write_leaf


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that a file which git ignores is missed here too."""
    need(shutil.which("git"), "git")
    copy = tmp_path_factory.mktemp("repository")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, "init", cwd=copy)
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=copy)
    run(*git, "commit", "-m", "Working tree", cwd=copy)
    run(*git, "checkout", ".", cwd=copy)
    return copy


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_a_base_install_does_a_boxes_jobs(repository, exported, leaves, tmp_path, way):
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/edgepest"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    source = f"git+{repository.as_uri()}"
    if way == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
        (source,) = tmp_path.glob("edgepest-*.whl")
    run(python, "-m", "pip", "install", "--no-compile", source, cwd=tmp_path)
    installed = run(python, "-m", "pip", "freeze", cwd=tmp_path).stdout.lower()
    assert not any(
        f"\n{name}==" in installed for name in ("torch", "timm", "onnx", "scikit-learn", "matplotlib")
    )

    assert "severe" in run(command, "demo", "--seconds", 1, cwd=tmp_path).stdout
    photo = write_leaf(tmp_path / "a.jpg", "severe")
    for model in ("demo", exported):
        reading = json.loads(run(command, "grade", model, photo, "--json", cwd=tmp_path).stdout)
        assert (reading["label"], reading["backend"]) == ("severe", "onnxruntime")
    assert json.loads(run(command, "eval", exported, leaves, "--json", cwd=tmp_path).stdout)["images"] == 40
    bench = run(command, "bench", "--seconds", 0.05, cwd=tmp_path)
    assert (
        "22 ms" in bench.stdout
        and "aphid-resnetswin" in bench.stderr
        and "bench --prepare DIR" in bench.stderr
    )
    assert "`train` extra" in run(command, "train", leaves, "--out", "m", cwd=tmp_path, status=2).stderr
    named = run(command, "grade", exported, photo, "--backend", "openvino", cwd=tmp_path, status=2)
    assert "not installed" in named.stderr


def test_grading_loads_no_usage_reporter_and_no_training_library(tmp_path):
    script = """
import os, sys, edgepest
for backend in ("onnxruntime", "openvino"):
    edgepest.load("demo", backend)
print(os.environ["ORT_DISABLE_TELEMETRY"], list({"openvino_telemetry", "torch", "onnx"} & set(sys.modules)))
"""
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout == "1 []\n"
