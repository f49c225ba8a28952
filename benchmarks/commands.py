"""Each command's and page's time on a usual input and on one ten times as large, as docs/speed.md reports.

    PYTHONPATH=tests python benchmarks/commands.py MODEL DATA/aphid-unlabelled FOLDER [NAME...]

MODEL is an exported `compact` for aphid grades. The photos are mosaics with arbitrary labels.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from fleet import add_history
from fleet_rig import GRADES, ask, fill, graded, started
from support import COMMAND, mosaic, write_video

from edgepest.core import images

PHOTOS, FRAMES, EXPLAINED, MINUTES, CAMERAS = 200, 20, 4, 7 * 24 * 60, 4
COMMANDS = {
    "--help": "--help",
    "doctor": "doctor",
    "pack": "pack model --for cpu --out pack --overwrite",
    "check": "check photos",
    "grade": "grade model photos --json",
    "eval": "eval model photos --out scores",
    "raters": "raters model gradings.csv",
    "explain": "explain model {some} --out why.png",
    "calibrate": "calibrate model photos",
    "export": "export model photos --for cpu",
    "train": "train photos --epochs 1 --out trained --overwrite",
    "monitor": "monitor model walk.mp4 --store watched --any-picture",
    "readings": "readings store",
    "readings --csv": "readings store --csv",
    "readings --json": "readings store --json",
    "readings --summary": "readings store --summary",
    "report": "report store --out week.html",
    "hub --merge": "hub --store hub --merge store",
}
PAGES = ("/", "/cameras/1", "/review", "/report", "/metrics", "/grade")


def lay_out(folder: Path, sources: list[np.ndarray], times: int) -> None:
    rng, rows = np.random.default_rng(times), ["path,Li,Wang,Zhao"]

    def part(side: int) -> np.ndarray:
        top, left = rng.integers(640 - side, size=2)
        return sources[rng.integers(len(sources))][top : top + side, left : left + side]

    for number in range(PHOTOS * times):
        (path := folder / f"photos/{GRADES[number % 4]}/{number}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(images.encode_jpeg(mosaic([part(160) for _ in range(4)], (320, 320))))
        rows.append(",".join([str(path.relative_to(folder)), *rng.choice(GRADES, 3)]))
    (folder / "gradings.csv").write_text("\n".join(rows))
    frames = [mosaic([part(360) for _ in range(18)]) for _ in range(4)]
    write_video(folder / "walk.mp4", frames * (FRAMES * times // 4))
    large = mosaic([part(600) for _ in range(35)], (round(1265 * times**0.5), round(949 * times**0.5)))
    (folder / "upload.jpg").write_bytes(images.encode_jpeg(large))
    fill(folder / "store", [graded("mild", camera=f"row-{n}") for n in range(CAMERAS)], pictured=True)
    add_history(folder / "store", 1, MINUTES * times - 1)


def command_s(folder: Path, words: str, times: int) -> float:
    some = " ".join(f"photos/healthy/{4 * number}.jpg" for number in range(EXPLAINED * times))
    began = time.perf_counter()
    done = subprocess.run([*COMMAND, *words.format(some=some).split()], cwd=folder, stdout=subprocess.DEVNULL)
    assert done.returncode < 2, words  # a mosaic may well be refused
    return round(time.perf_counter() - began, 2)


def pages_ms(folder: Path) -> dict[str, float]:
    """The median of five. `/grade` is an upload."""
    medians, upload = {}, {"method": "POST", "body": (folder / "upload.jpg").read_bytes(), "X_Edgepest": "1"}
    with started("serve", folder / "store", "--model", folder / "model", log=folder / "serve.log") as server:
        for path in PAGES:
            samples = []
            for _ in range(5):
                began = time.perf_counter()
                assert ask(server.port, path, **(upload if path == "/grade" else {})).status < 400, path
                samples.append(1000 * (time.perf_counter() - began))
            medians[path] = round(statistics.median(samples), 1)
    return medians


def main(model: str, photos: str, work: str, *names: str) -> None:
    sources = [images.decode(path.read_bytes()) for path in sorted(Path(photos).glob("*.jpg"))]
    folders = {times: Path(work, str(times)).resolve() for times in (1, 10)}
    for times, folder in folders.items():
        if not folder.exists():
            lay_out(folder, sources, times)
        for made in ("model", "hub", "watched"):
            shutil.rmtree(folder / made, ignore_errors=True)
        shutil.copytree(model, folder / "model")
        command_s(folder, COMMANDS["grade"], 0)  # to fill the caches
    for name in (name for name in COMMANDS if name in names or not names):
        usual, large = (command_s(folder, COMMANDS[name], times) for times, folder in folders.items())
        print(json.dumps({"command": name, "usual_s": usual, "ten_times_s": large}), flush=True)
    if "pages" in names or not names:
        usual, large = map(pages_ms, folders.values())
        for path in PAGES:
            print(json.dumps({"page": path, "usual_ms": usual[path], "ten_times_ms": large[path]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
