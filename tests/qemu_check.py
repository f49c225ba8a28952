"""Install edgepest offline on an emulated aarch64 CPU, and compare its readings with the host's.

Run by `make qemu-check`, outside CI. It needs Linux, qemu-user and micromamba, and no privileges.
"""

# ruff: noqa: T201

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgepest.data.drawn import write_drawn_set

Readings = dict[str, dict[str, Any]]
"""JSON readings by image path."""

INSTALL_SCRIPT = Path(__file__).parents[1] / "runtime/install-jetson.sh"
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgepest-qemu"
# JetPack 6 has glibc 2.35; this is conda-forge's newest sysroot that does not exceed it.
GLIBC_VERSION = "2.34"
JETPACK_PACKAGES = ("numpy==1.21.5", "opencv-python-headless==4.8.*")
MONITOR_TIMEOUT_S = 1800
# OpenCV's resize and ONNX Runtime's kernels round differently on each architecture.
PROBABILITY_TOLERANCE = 0.02
COUNT_TOLERANCE_FRACTION = 0.02
PRINT_VERSIONS = """
import platform, cv2, numpy, onnxruntime
print(f"{platform.machine()}, Python {platform.python_version()}, NumPy {numpy.__version__},",
      f"OpenCV {cv2.__version__}, ONNX Runtime {onnxruntime.__version__}")
"""


def run_command(*command: object, **environment: str) -> str:
    """Return the standard output of `command`, or exit with its standard error."""
    arguments = list(map(str, command))
    result = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment)
    if result.returncode:
        sys.exit(f"{shlex.join(arguments)} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


@contextmanager
def log_step(name: str) -> Iterator[None]:
    start_time_s = time.monotonic()
    print(f"{name} ...", flush=True)
    yield
    print(f"  {time.monotonic() - start_time_s:.0f} s", flush=True)


def create_emulated_python(prefix: Path) -> Path:
    """Return a launcher for an aarch64 Python with JetPack 6's NumPy and OpenCV, cached in `prefix`."""
    launcher = prefix / "bin/python-qemu"
    if launcher.exists():
        return launcher
    shutil.rmtree(prefix, ignore_errors=True)  # an interrupted earlier run
    run_command(
        *("micromamba", "create", "--yes", "--prefix", prefix, "--platform", "linux-aarch64"),
        *("--override-channels", "--channel", "conda-forge"),
        *("python=3.10", "libstdcxx", f"sysroot_linux-aarch64={GLIBC_VERSION}"),
        CONDA_OVERRIDE_GLIBC=GLIBC_VERSION,
    )
    run_command(
        *(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary", ":all:"),
        *("--python-version", "3.10", "--ignore-requires-python", "--platform", "manylinux2014_aarch64"),
        *("--target", prefix / "lib/python3.10/site-packages", *JETPACK_PACKAGES),
    )
    sysroot = prefix / "aarch64-conda-linux-gnu/sysroot"
    qemu = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", str(sysroot), "-U", "OPENBLAS_CORETYPE"]
    qemu += ["-E", f"LD_LIBRARY_PATH={prefix / 'lib'}"]
    # -0 makes sys.executable the launcher, or a virtual environment's link to it. Subprocesses and console
    # scripts therefore start through qemu too, with no binfmt_misc handler.
    python = shlex.quote(str(prefix / "bin/python3.10"))
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(qemu)} -0 "$0" {python} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def parse_readings(json_lines: list[str]) -> Readings:
    return {reading["source"]: reading for reading in map(json.loads, json_lines)}


def run_monitor(edgepest: Path, model: str, images: Path, store: Path, image_count: int) -> Readings:
    """Watch `images` until each has a reading, then stop the monitor as systemd does."""
    command = [edgepest, "monitor", model, images, "--store", store, "--json"]
    json_lines = []
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        watchdog = threading.Timer(MONITOR_TIMEOUT_S, process.kill)
        watchdog.start()
        try:
            for line in process.stdout:
                json_lines.append(line)
                if len(json_lines) == image_count:
                    process.terminate()
        finally:
            watchdog.cancel()
    if process.returncode:
        sys.exit(f"monitor exited with {process.returncode} after {len(json_lines)} of {image_count} images.")
    return parse_readings(json_lines)


def compute_probability_error(expected: dict[str, Any], actual: dict[str, Any]) -> float:
    """Return the largest difference between two readings' probabilities of one label."""
    expected_values, actual_values = expected["probabilities"] or {}, actual["probabilities"] or {}
    return max((abs(p - actual_values.get(label, 0)) for label, p in expected_values.items()), default=0.0)


def find_mismatches(expected_readings: Readings, actual_readings: Readings) -> Iterator[str]:
    for source in sorted(expected_readings.keys() ^ actual_readings.keys()):
        yield f"{source}: no reading on {'aarch64' if source in expected_readings else 'the host'}"
    for source in sorted(expected_readings.keys() & actual_readings.keys()):
        expected, actual = expected_readings[source], actual_readings[source]
        keys = [key for key in ("status", "label", "tiles") if actual[key] != expected[key]]
        if compute_probability_error(expected, actual) > PROBABILITY_TOLERANCE:
            keys.append("probabilities")
        expected_count, actual_count = expected["count"] or 0, actual["count"] or 0
        if abs(actual_count - expected_count) > max(1, COUNT_TOLERANCE_FRACTION * expected_count):
            keys.append("count")
        for key in keys:
            yield f"{source}: {key} is {actual[key]} on aarch64 and {expected[key]} on the host"


def compare_readings(name: str, expected: Readings, actual: Readings) -> None:
    """Print how closely `actual` matches `expected`, or exit with the mismatches."""
    if mismatches := list(find_mismatches(expected, actual)):
        sys.exit("\n".join([f"{name} differs from the host:", *mismatches]))
    max_error = max(compute_probability_error(expected[source], actual[source]) for source in expected)
    summary = f"  {len(actual)} readings match the host's; probabilities differ by at most {max_error:.6f}"
    expected_total, actual_total = (sum(r["count"] or 0 for r in rs.values()) for rs in (expected, actual))
    print(summary + (f"; total count {actual_total} against {expected_total}" if expected_total else ""))


def install_offline(work_directory: Path) -> Path:
    """Return the `edgepest` command of a new aarch64 installation."""
    wheels, venv = work_directory / "wheels", work_directory / "venv"
    with log_step("Preparing the aarch64 Python"):
        python = create_emulated_python(CACHE_DIRECTORY / "jetpack-6")
    with log_step(f"Downloading the wheels under Python {sys.version.split()[0]}"):
        run_command(INSTALL_SCRIPT, "--download", wheels, "--python", sys.executable)
    with log_step("Installing offline"):
        run_command(
            "bash", wheels / INSTALL_SCRIPT.name, "--wheels", wheels, "--venv", venv, "--python", python
        )
        print(" ", run_command(venv / "bin/python", "-c", PRINT_VERSIONS).strip())
    return venv / "bin/edgepest"


def check_model(edgepest: Path, model: str, images: Path, store: Path) -> None:
    with log_step("Running grade"):
        graded = parse_readings(run_command(edgepest, "grade", model, images, "--json").splitlines())
        first_ok = next((reading for reading in graded.values() if reading["status"] == "ok"), None)
        if first_ok is None:
            sys.exit(f"No image in {images} has the status ok, so there is nothing to compare.")
        print(f"  {first_ok['backend']} {first_ok['precision']}")
        # The host may prefer another back end, which would hide or add differences.
        backend = ("--backend", first_ok["backend"], "--precision", first_ok["precision"])
        host_output = run_command(
            sys.executable, "-m", "edgepest", "grade", model, images, "--json", *backend
        )
        expected = parse_readings(host_output.splitlines())
        compare_readings("grade", expected, graded)
    with log_step("Running monitor"):
        compare_readings("monitor", expected, run_monitor(edgepest, model, images, store, len(expected)))
    with log_step("Reading the store"):
        stored = parse_readings(run_command(edgepest, "readings", store, "--json").splitlines())
        compare_readings("readings", expected, stored)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="demo", help="a model directory or pack (default: demo)")
    parser.add_argument("--images", type=Path, help="a directory of distinct images (default: synthetic)")
    options = parser.parse_args()
    for program, package in (("qemu-aarch64", "qemu-user"), ("micromamba", "micromamba")):
        if not shutil.which(program):
            parser.error(f"{program} is not on PATH. Install {package}.")
    if options.model != "demo" and not Path(options.model).is_dir():
        parser.error(f"--model must be demo or a model directory; got {options.model}.")
    if options.images and not options.images.is_dir():
        parser.error(f"--images must be a directory; got {options.images}.")

    with tempfile.TemporaryDirectory(prefix="edgepest-qemu-") as temporary_directory:
        work_directory = Path(temporary_directory)
        images = (options.images or work_directory / "images").resolve()
        if not options.images:
            write_drawn_set(images, per_grade=2, seed=0)
        check_model(install_offline(work_directory), options.model, images, work_directory / "store")
    print("Passed.")


if __name__ == "__main__":
    main()
