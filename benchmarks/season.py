"""What a monitor costs while it watches 1080p H.264 cameras, at a reading every 10 s.

    PYTHONPATH=tests python benchmarks/season.py MODEL VIDEO

It needs ffmpeg and mediamtx. VIDEO is encoded as a camera would: 25 frames a second, 4 Mbit/s, and a keyframe
every 2 s. Two plain PyAV readers, which grade nothing, take the same stream at the same time.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from rtsp_rig import Rig, h264
from support import monitoring, running

from edgepest.core.secrets import Address

READER = """
import av, sys
with av.open(sys.argv[1], options={"rtsp_transport": "tcp"}) as container:
    container.streams.video[0].codec_context.skip_frame = sys.argv[2]
    for frame in container.decode(video=0):
        pass
"""


def config(folder: Path, rig: Rig, model: Path, cameras: int, backend: str) -> Path:
    path = folder / f"{cameras}-{backend}.toml"
    box = f'model = "{model}"\nstore = "{path.stem}"\nbackend = "{backend}"\ninterval_s = 10\nflush_s = 30\n'
    box += "any_picture = true\n"  # the video is of another crop than any model's
    path.write_text(box + "".join(f'[[camera]]\nname = {n}\nsource = "{rig.url}"\n' for n in range(cameras)))
    return path


def measure(processes: dict[str, psutil.Process], seconds: float) -> None:
    def counters(process: psutil.Process) -> tuple[float, int]:
        return sum(process.cpu_times()[:2]), process.io_counters().write_bytes

    before = {name: counters(process) for name, process in processes.items()}
    time.sleep(seconds)
    for name, process in processes.items():
        cpu_s, written = (now - then for now, then in zip(counters(process), before[name], strict=True))
        peak_kb = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        figures = {
            "core_percent": round(100 * cpu_s / seconds, 2),
            "peak_mb": round(int(peak_kb) * 1024 / 1e6),
            "written_mb_a_day": round(written / seconds * 86_400 / 1e6),
        }
        print(json.dumps({"process": name, **figures}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    asked = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rig, processes = Rig(folder), {}
        stack.enter_context(rig.server())
        stack.enter_context(rig.camera(h264(asked.video, folder / "a.mp4", "1920x1080", 50, "-b:v", "4M")))
        for cameras in (1, 8):
            for backend in ("openvino", "onnxruntime"):
                box = config(folder, rig, asked.model.resolve(), cameras, backend)
                monitor = stack.enter_context(monitoring("--config", box))
                precision = monitor.until(tiles=24)["precision"]
                processes[f"{cameras} on {backend} {precision}"] = psutil.Process(monitor.process.pid)
        for name, skipped in (("decoding every frame", "DEFAULT"), ("decoding keyframes", "NONKEY")):
            command = (sys.executable, "-c", READER, Address.parse(rig.url).with_login(), skipped)
            processes[name] = psutil.Process(stack.enter_context(running(*command)).pid)
        time.sleep(45)  # past the first evidence pictures and a whole flush
        measure(processes, asked.seconds)


if __name__ == "__main__":
    main()
