"""Running the command, and making test inputs."""

import contextlib
import io
import json
import os
import subprocess
import sys
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest

from edgepest.cli.app import main
from edgepest.core import images
from edgepest.core.reading import CameraReading
from edgepest.data import drawn
from edgepest.data.photos import DataSpec
from edgepest.data.read import read_photos

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "edgepest"]
LONG = bool(os.environ.get("EDGEPEST_LONG"))
"""Whether the endurance tests take their full length."""
TINY = "test_resnet"
ZOOM, PHOTO = 3, images.Size(320, 320)
QUICK = ("--model", TINY, "--no-pretrained", "--epochs", 1)


def need(present, what):
    """Skip on a user's machine, fail in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@dataclass
class Run:
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def whole(self):
        return json.loads(self.out)


def edgepest(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["edgepest", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    assert (stopped.value.code or 0) == status, err.getvalue()
    return Run(out.getvalue(), err.getvalue())


def run(*command, cwd, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Monitoring:
    """`edgepest monitor --json` in a process of its own."""

    def __init__(self, process):
        self.process, self.rows, self._seen = process, [], 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(ValueError):  # the pipe was closed
            for line in self.process.stdout:
                self.rows.append(json.loads(line))

    def until(self, patience_s=60, **wanted):
        """The next reading with these values."""

        def found():
            while self._seen < len(self.rows):
                self._seen += 1
                if wanted.items() <= self.rows[self._seen - 1].items():
                    return self.rows[self._seen - 1]
            assert self._reader.is_alive() or self._seen < len(self.rows), self.process.stderr.read()

        return eventually(found, patience_s)

    def stop(self):
        """What it wrote to standard error."""
        self.process.terminate()
        errors = self.process.stderr.read()
        self._reader.join()
        assert self.process.wait() == 0 and "Traceback" not in errors, errors
        return errors


@contextlib.contextmanager
def monitoring(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running(*COMMAND, "monitor", *arguments, "--json", **pipes, **options) as process:
        yield Monitoring(process)


def eventually(condition, patience_s=60):
    end = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return result


def camera_reading(**fields):
    usual = {
        "id": uuid.uuid4().hex,
        "box": "box",
        "camera": "row-1",
        "source": "row-1",
        "status": "ok",
        "label": "mild",
        "probabilities": {"healthy": 0.25, "mild": 0.75},
        "backend": "onnxruntime",
        "precision": "fp32",
        "model": "compact@0123456789ab",
        "time": "2026-06-01T08:00:00.000+00:00",
        "clock_trusted": True,
        "boot_id": "boot",
        "monotonic_s": 0.0,
    }
    return CameraReading(**usual | fields)


def refusal(*arguments):
    """The one message of a command that must refuse its input."""
    run = edgepest(*arguments, status=2)
    errors = [line for line in run.err.splitlines() if line.startswith("Error: ")]
    assert len(errors) == 1 and run.err.rstrip().endswith(errors[0]) and not run.out, run.err
    return errors[0]


def leaf(grade="mild", seed=0):
    return drawn.draw_grade(np.random.default_rng(seed), grade)


def photo(count, seed=0):
    """A picture and its insects' places."""
    rng = np.random.default_rng(seed)
    leaf = drawn.draw_leaf(rng, PHOTO)
    points = drawn.draw_colony(leaf, rng, count)
    return images.scaled(drawn.with_noise(leaf, rng), ZOOM), ZOOM * (points.astype(int) + 0.5)


def write_leaf(path, grade="mild", seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(images.encode_jpeg(leaf(grade, seed), 95))
    return path


def mosaic(tiles, size=(1920, 1080)):
    height, width = tiles[0].shape[:2]
    columns, rows = -(-size[0] // width), -(-size[1] // height)
    grid = [np.hstack([tiles[(r * columns + c) % len(tiles)] for c in range(columns)]) for r in range(rows)]
    return np.vstack(grid)[: size[1], : size[0]]


def write_video(path, pictures, rate=10, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("mpeg4", rate, options={"qmax": "2"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="bgr24")))
        container.mux(stream.encode())
    return path


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def photos_in(path, group_by=None, **settings):
    return read_photos(DataSpec(path, group_by, **settings))
