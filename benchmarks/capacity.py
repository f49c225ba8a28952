"""Compare the camera count that `bench --config` predicts with a monitor that runs that many.

PYTHONPATH=tests python benchmarks/capacity.py MODEL VIDEO [--interval 1] [--seconds 30]

VIDEO is encoded as 1080p H.264 and served by a mediamtx on loopback, which needs `mediamtx` and `ffmpeg` on
the path. The monitor runs with the predicted count, and then with half as many again. Each run prints a JSON
line. The server shares the cores, so its use is given too. It takes about two minutes.
"""

import argparse
import json
import math
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from rtsp_rig import Rig, h264
from support import COMMAND, eventually, running

from edgepest.runtime.store.reader import stored_readings

WARM_UP_S = 8
KEYFRAME_INTERVAL = 50
MAX_CAMERA_COUNT = 256


def write_config(directory: Path, model: str, url: str, interval_s: float, camera_count: int) -> Path:
    lines = [f"model = {json.dumps(model)}", f'store = "store-{camera_count}"', f"interval_s = {interval_s}"]
    for index in range(camera_count):
        lines += ["[[camera]]", f'name = "camera-{index}"', f'source = "{url}"']
    path = directory / f"cameras-{camera_count}.toml"
    path.write_text("\n".join(lines))
    return path


def predict_capacity(config_path: Path) -> dict[str, Any]:
    command = [*COMMAND, "bench", "--config", str(config_path), "--json", "--seconds", "6"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def read_cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def observe_monitor(
    config_path: Path, camera_count: int, interval_s: float, duration_s: float, server_pid: int
) -> dict[str, Any]:
    store = config_path.with_name(f"store-{camera_count}")
    with running(*COMMAND, "monitor", "--config", config_path, stdout=subprocess.DEVNULL) as process:
        monitor, server = psutil.Process(process.pid), psutil.Process(server_pid)
        eventually(lambda: (store / "readings.sqlite").exists() and next(stored_readings(store), None))
        time.sleep(WARM_UP_S)
        start_time_s, monitor_start_s, server_start_s = time.time(), read_cpu_s(monitor), read_cpu_s(server)
        machine_fraction = psutil.cpu_percent(duration_s) / 100
        monitor_cores = (read_cpu_s(monitor) - monitor_start_s) / duration_s
        server_cores = (read_cpu_s(server) - server_start_s) / duration_s
        memory_mb = monitor.memory_info().rss / 1e6
        process.terminate()
        process.wait()
    readings = [
        reading
        for reading in stored_readings(store)
        if reading.label and 0 <= reading.unix_s - start_time_s < duration_s
    ]
    counts = Counter(reading.camera for reading in readings)
    expected_count = duration_s / interval_s
    min_count = min(counts[f"camera-{index}"] for index in range(camera_count))
    return {
        "graded_fraction": round(len(readings) / (camera_count * expected_count), 3),
        "worst_camera_graded_fraction": round(min_count / expected_count, 3),
        "frame_p50_ms": round(median(r.latency_ms for r in readings), 1) if readings else None,
        "monitor_cores": round(monitor_cores, 2),
        "server_cores": round(server_cores, 2),
        "other_cores": round(machine_fraction * psutil.cpu_count() - monitor_cores - server_cores, 2),
        "monitor_memory_mb": round(memory_mb),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("video", type=Path)
    parser.add_argument("--interval", type=float, default=1)
    parser.add_argument("--seconds", type=float, default=30)
    arguments = parser.parse_args()
    model = arguments.model if arguments.model == "demo" else str(Path(arguments.model).resolve())
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        video = h264(arguments.video, directory / "stream.mp4", "1920x1080", KEYFRAME_INTERVAL, "-b:v", "4M")
        rig = Rig(directory)
        with rig.server() as server, rig.camera(video):
            time.sleep(2)
            prediction = predict_capacity(write_config(directory, model, rig.url, arguments.interval, 1))
            print(json.dumps(prediction), flush=True)
            predicted_count = max(1, prediction["max_cameras"])
            for camera_count in (predicted_count, math.ceil(1.5 * predicted_count)):
                camera_count = min(camera_count, MAX_CAMERA_COUNT)
                config_path = write_config(directory, model, rig.url, arguments.interval, camera_count)
                observed = observe_monitor(
                    config_path, camera_count, arguments.interval, arguments.seconds, server.pid
                )
                predicted_cores = round(camera_count * sum(prediction["cores_by_stage"].values()), 2)
                row = {"cameras": camera_count, "predicted_cores": predicted_cores, **observed}
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
