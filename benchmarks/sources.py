"""Serve photos to a monitor through each kind of source, and compare its counts with `grade` on the files.

    python benchmarks/sources.py MODEL PHOTOS [--command PATH/TO/edgepest]

The photos must have one size. After the counts, the servers and then the monitor are suspended for 20 s,
and each source's time to its next graded reading is measured.
It needs ffmpeg, mediamtx and gst-launch-1.0.
"""

import argparse
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fleet_rig import free_port
from rtsp_rig import Rig
from support import Monitoring, eventually, running

PAUSE_S = 20
SECONDS_PER_PHOTO = 3
INTERVAL_S = 1
FRAMES_PER_S = 5
VIDEO_LATENCY_S = 0.3
"""From the start of ffmpeg to a frame's arrival, roughly. Only the middle of a photo's time is used."""


def list_photos(directory):
    return sorted(directory.glob("*.jpg"))


def serve_photos(photos, port, start_unix_s):
    class Handler(BaseHTTPRequestHandler):
        def get_current_photo(self):
            index = int((time.time() - start_unix_s) / SECONDS_PER_PHOTO)
            return photos[index % len(photos)].read_bytes()

        def do_GET(self):
            is_stream = self.path == "/mjpeg"
            self.send_response(200)
            self.send_header(
                "Content-Type", "multipart/x-mixed-replace;boundary=b" if is_stream else "image/jpeg"
            )
            self.end_headers()
            with suppress(OSError):
                while is_stream:
                    self.wfile.write(
                        b"--b\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % self.get_current_photo()
                    )
                    time.sleep(1 / FRAMES_PER_S)
                self.wfile.write(self.get_current_photo())

        def log_message(self, *arguments):
            pass

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def encode_video(photos, directory):
    for index, photo in enumerate(photos):
        shutil.copy(photo, directory / f"{index}.jpg")
    command = (
        f"ffmpeg -v error -framerate 1/{SECONDS_PER_PHOTO} -i %d.jpg -vf fps={FRAMES_PER_S},format=yuv420p "
        f"-c:v libx264 -preset veryfast -crf 12 -bf 0 -g {FRAMES_PER_S} photos.mp4"
    )
    subprocess.run(command.split(), cwd=directory, check=True)
    return directory / "photos.mp4"


def get_unix_s(row):
    return datetime.fromisoformat(row["time"]).timestamp()


def sum_live_counts(rows, start_unix_s, photo_count):
    """Take each photo's reading nearest to the middle of its time. One with no count adds nothing."""
    middles_s = [
        start_unix_s + VIDEO_LATENCY_S + (index + 0.5) * SECONDS_PER_PHOTO for index in range(photo_count)
    ]
    nearest = [min(rows, key=lambda row: abs(get_unix_s(row) - middle_s)) for middle_s in middles_s]
    return sum(row["count"] or 0 for row in nearest)


def measure_recovery_s(monitor, processes, cameras, upload_photo):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    time.sleep(PAUSE_S)
    for process in processes:
        process.send_signal(signal.SIGCONT)
    resume_unix_s = time.time()
    upload_photo()

    def find_delay_s(camera):
        rows = (row for row in list(monitor.rows) if row["camera"] == camera and row["count"] is not None)
        return next(
            (get_unix_s(row) - resume_unix_s for row in rows if get_unix_s(row) > resume_unix_s), None
        )

    return {camera: round(eventually(lambda camera=camera: find_delay_s(camera)), 1) for camera in cameras}


def run_benchmark(command, model, photo_directory, directory):
    photos = list_photos(photo_directory)
    grade = subprocess.run(
        [*command, "grade", model, *photos, "--json"], capture_output=True, text=True, check=False
    )
    file_total = sum(json.loads(line)["count"] or 0 for line in grade.stdout.splitlines())
    video = encode_video(photos, directory)
    rig, port, uploads = Rig(directory), free_port(), directory / "uploads"
    uploads.mkdir()
    sources = {
        "rtsp": f"rtsp://{rig.address}",
        "snapshot": f"http://127.0.0.1:{port}/snapshot",
        "mjpeg": f"http://127.0.0.1:{port}/mjpeg",
        "gstreamer": f"gst:souphttpsrc location=http://127.0.0.1:{port}/mjpeg ! multipartdemux ! jpegdec",
        "directory": "uploads",
    }
    tables = "".join(
        f'[[camera]]\nname = "{name}"\nsource = "{source}"\n' for name, source in sources.items()
    )
    (directory / "box.toml").write_text(f'model = "{model}"\ninterval_s = {INTERVAL_S}\n{tables}')

    def upload_photo():  # bytes after a JPEG's end make it a new image
        (uploads / f"{time.time_ns()}.jpg").write_bytes(photos[0].read_bytes() + str(time.time_ns()).encode())

    with ExitStack() as stack:
        rtsp_server = stack.enter_context(rig.server(password=None, settings={"readTimeout": "60s"}))
        monitor_command = (*command, "monitor", "--config", directory / "box.toml", "--json")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        monitor = Monitoring(stack.enter_context(running(*monitor_command, **pipes)))
        monitor.until(camera="rtsp")
        start_unix_s = time.time()
        publisher = stack.enter_context(rig.camera(video))
        server_arguments = (__file__, model, photo_directory, "--serve", port, start_unix_s + VIDEO_LATENCY_S)
        http_server = stack.enter_context(running(sys.executable, *server_arguments))
        for photo in photos:
            shutil.copy(photo, uploads)
        loop_s = len(photos) * SECONDS_PER_PHOTO
        skipped_count = 3  # the photos shown while the sources connect come again in the second loop
        time.sleep(loop_s + skipped_count * SECONDS_PER_PHOTO + 2)
        rows = list(monitor.rows)
        totals = {}
        for camera in sources:
            camera_rows = [row for row in rows if row["camera"] == camera]
            if camera == "directory":
                totals[camera] = sum(row["count"] or 0 for row in camera_rows)
            else:
                totals[camera] = sum_live_counts(
                    camera_rows, start_unix_s + skipped_count * SECONDS_PER_PHOTO, len(photos)
                )
        servers = [rtsp_server, publisher, http_server]
        after_servers_s = measure_recovery_s(monitor, servers, sources, upload_photo)
        time.sleep(3)
        after_monitor_s = measure_recovery_s(monitor, [monitor.process], sources, upload_photo)
        monitor.stop()
    for camera, total in totals.items():
        result = {
            "source": camera,
            "backend": f"{rows[-1]['backend']} {rows[-1]['precision']}",
            "total_count": total,
            "file_total_count": file_total,
            "relative_error": round(total / file_total - 1, 4),
            "server_pause_recovery_s": after_servers_s[camera],
            "monitor_pause_recovery_s": after_monitor_s[camera],
        }
        print(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--command", help="The edgepest to run, such as that of a JetPack environment.")
    parser.add_argument("--serve", nargs=2, type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve_photos(list_photos(arguments.photos), int(arguments.serve[0]), arguments.serve[1])
    else:
        command = [arguments.command] if arguments.command else [sys.executable, "-m", "edgepest"]
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmark(command, arguments.model.absolute(), arguments.photos, Path(temporary_directory))
