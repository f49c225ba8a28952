import os
import shutil
import signal
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from support import TINY, edgepest, leaf, need, photo, write_video

from edgepest.core import images
from edgepest.data.drawn import write_drawn_set

# A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep edgepest's cache out of the user's, but share the downloads of the model hub and pip."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    os.environ.setdefault("PIP_CACHE_DIR", str(usual / "pip"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Return a function that calls `build(path)` in only one of the parallel workers, and returns `path`."""
    base = tmp_path_factory.getbasetemp()
    shared_directory = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get_path(name, build):
        path = shared_directory / name / "model"
        marker = shared_directory / f"{name}.built"
        with FileLock(shared_directory / f"{name}.lock"):
            if not marker.exists():
                shutil.rmtree(path.parent, ignore_errors=True)
                path.parent.mkdir()
                build(path)
                marker.touch()
        return path

    return get_path


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("EDGEPEST_DATA")
    need(folder and Path(folder).is_dir(), "the real photos named by EDGEPEST_DATA")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    root = tmp_path_factory.mktemp("leaves")
    write_drawn_set(root / "train", per_grade=60, seed=1)
    write_drawn_set(root / "test", per_grade=10, seed=2)
    return root


@pytest.fixture(scope="session")
def trained(leaves, build_once):
    """Straight from `train`. Tests that change it take `model`."""
    options = ("--model", TINY, "--no-pretrained", "--epochs", 25)
    return build_once("trained", lambda path: edgepest("train", leaves, *options, "--out", path))


@pytest.fixture(scope="session")
def exported(trained, leaves, build_once):
    return build_once("exported", lambda path: edgepest("export", shutil.copytree(trained, path), leaves))


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


@pytest.fixture(scope="session")
def prepared(build_once):
    return build_once("prepared", lambda path: edgepest("bench", "--prepare", path))


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "a.mp4", [leaf("healthy")] * 5 + [leaf("severe")] * 5)


@pytest.fixture
def few(tmp_path):
    write_drawn_set(tmp_path / "few", per_grade=10, seed=3)
    return tmp_path / "few"


@pytest.fixture(scope="session")
def boxes(tmp_path_factory):
    root = tmp_path_factory.mktemp("boxes")
    for seed in range(48):
        picture, points = photo([0, 3, 12, 30][seed % 4], seed + 1)
        (path := root / ("test" if seed < 8 else "train") / f"{seed}.jpg").parent.mkdir(exist_ok=True)
        path.write_bytes(images.encode_jpeg(picture))
        path.with_suffix(".txt").write_text(
            "".join(f"0 {x} {y} 0.025 0.025\n" for x, y in points / len(picture))
        )
    return root


@pytest.fixture(scope="session")
def counter(boxes, tmp_path_factory, build_once):
    (site := tmp_path_factory.mktemp("site")).joinpath("copy.jpg").write_bytes(
        (boxes / "test/1.jpg").read_bytes()
    )
    for seed in range(8):
        (site / f"{seed}.jpg").write_bytes(images.encode_jpeg(photo(4 * seed, 100 + seed)[0]))

    def train_counter(path):
        run = edgepest("train", boxes, "--epochs", 30, "--unlabelled", site, "--out", path)
        assert "Marking the insects in 8 unlabelled photos" in run.err

    return build_once("counter", train_counter)
