"""Is this machine fit to be a box? Each fault comes with its fix."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from importlib import import_module
from pathlib import Path

from edgepest.core.disk import cache_folder
from edgepest.core.errors import BadInput
from edgepest.core.secrets import is_tls_url, lacks_password
from edgepest.runtime import clock
from edgepest.runtime.finding import PIP, REINSTALL, Finding
from edgepest.runtime.gpu_diagnostics import diagnose_gpu
from edgepest.runtime.sensors import Sensors

_OLDEST_JETSON_LINUX = (36, 4)
_LEAST_FREE_GB = 2


def _jetpack(release: tuple[int, int] | None) -> Finding:
    if release is None:
        return Finding("JetPack", "ok", "not a Jetson")
    name = "Jetson Linux {}.{}".format(*release)
    if release < _OLDEST_JETSON_LINUX:
        return Finding("JetPack", "fault", f"{name} has TensorRT 8", "Flash JetPack 6.1 or later.")
    return Finding("JetPack", "ok", name)


def _numpy(release: tuple[int, int] | None) -> Finding:
    version = import_module("numpy").__version__
    if release and release[0] == 36 and not version.startswith("1."):
        return Finding(
            "NumPy", "fault", f"{version} breaks JetPack 6's modules", f"Run `{PIP} install 'numpy<2'`."
        )
    return Finding("NumPy", "ok", version)


def _opencv(jetson: bool) -> Finding:
    try:
        cv2 = import_module("cv2")
    except (ImportError, AttributeError) as error:
        fix = REINSTALL if jetson else f"Run `{PIP} install --force-reinstall opencv-python-headless`."
        return Finding("OpenCV", "fault", f"it does not import ({error})", fix)
    gstreamer = bool(re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()))
    detail = f"{cv2.__version__}, {'with' if gstreamer else 'without'} GStreamer"
    if jetson and not gstreamer:
        fix = f"pip's OpenCV hides JetPack's. Run `{PIP} uninstall opencv-python opencv-python-headless`."
        return Finding("OpenCV", "fault", detail, fix)
    return Finding("OpenCV", "ok", detail)


def _onnxruntime() -> Finding:
    """In a process of its own: on a Jetson with cores switched off, some releases abort as they load."""
    script = "import edgepest; edgepest.load('demo', 'onnxruntime')"
    tried = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    if not tried.returncode:
        return Finding("ONNX Runtime", "ok", "it loads the demo model")
    cause = (tried.stderr.strip().splitlines() or [f"status {tried.returncode}"])[-1]
    fix = "On a Jetson, choose a power mode with every core on (`nvpmodel`). Otherwise install it again."
    return Finding("ONNX Runtime", "fault", f"it cannot load the demo model ({cause})", fix)


def _attached_cameras(root: Path) -> Finding:
    nodes = sorted(root.glob("dev/video*"))
    if barred := [str(node) for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        fix = "Run `sudo usermod -aG video $USER` and log in again."
        return Finding("cameras", "fault", f"no right to open {', '.join(barred)}", fix)
    if not nodes:
        return Finding("cameras", "note", "no USB camera", "Name a network camera to try it: `doctor URL`.")
    return Finding("cameras", "ok", ", ".join(map(str, sorted(root.glob("dev/v4l/by-id/*")) or nodes)))


def _check_camera(source: str, password: str | None, ca_file: Path | None) -> Finding:
    # These need OpenCV, and the checks above must run without it.
    from edgepest.runtime.frame_check import frame_fault
    from edgepest.runtime.sources.cameras import Watching, open_camera
    from edgepest.runtime.sources.frames import Gap

    try:
        camera = open_camera(
            source,
            password=password if lacks_password(source) else None,
            ca_file=ca_file if is_tls_url(source) else None,
        )
    except BadInput as error:
        detail, _, fix = str(error).partition(". ")
        return Finding("camera", "fault", detail, fix)
    if camera.kind == "folder":
        return Finding(camera.source, "ok" if Path(source).is_dir() else "note", "a watched folder")
    with closing(camera.frames(Watching())) as frames:
        first = next(frames)
    if isinstance(first, Gap):
        fix = "Check its power and cable."
        if "://" in source:
            certificate = ", and its certificate (--ca-file)" if is_tls_url(source) else ""
            fix = f"Check its address, password and connection{certificate}."
        return Finding(camera.source, "fault", first.reason, fix)
    if fault := frame_fault(first.picture):
        return Finding(camera.source, "fault", fault[1], "Check its lens, aim and light.")
    return Finding(camera.source, "ok", f"{first.picture.shape[1]}×{first.picture.shape[0]}")


def _clock() -> Finding:
    if clock.is_trusted():
        return Finding("clock", "ok", f"{clock.iso(datetime.now())}, synchronised")
    fix = (
        "Run `timedatectl set-ntp true`, or fit a GPS or battery clock. Readings say that it is not trusted."
    )
    return Finding("clock", "note", f"{clock.iso(datetime.now())}, not synchronised", fix)


def _disk(name: str, folder: Path) -> Finding:
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return Finding(
            name, "fault", f"cannot write to {existing}", "Change its owner, or use another folder."
        )
    free_gb = shutil.disk_usage(existing).free / 1e9
    detail = f"{free_gb:.1f} GB free for {folder}"
    if free_gb < _LEAST_FREE_GB:
        return Finding(name, "fault", detail, f"Free at least {_LEAST_FREE_GB} GB.")
    return Finding(name, "ok", detail)


def examine(
    sensors: Sensors,
    store: Path,
    sources: Sequence[str] = (),
    password: str | None = None,
    ca_file: Path | None = None,
) -> Iterator[Finding]:
    release = sensors.jetson_release()
    yield _jetpack(release)
    yield from diagnose_gpu(release, sensors.root)
    yield _numpy(release)
    yield (opencv := _opencv(bool(release)))
    yield _onnxruntime()
    can_grab = "import" not in opencv.detail
    if sources and can_grab:
        yield from (_check_camera(source, password, ca_file) for source in sources)
    else:
        yield _attached_cameras(sensors.root)
    yield from (_clock(), _disk("store disk", store), _disk("engine disk", cache_folder("engines")))
