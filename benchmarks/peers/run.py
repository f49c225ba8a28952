"""edgepest beside its peers, taking turns in one run: `run.py DATA MODELS WORK [ROW...]`.

MODELS holds the exported folders that docs/speed.md names. WORK gets the environments and inputs, about
9 GB, which later runs reuse. Nothing large is imported here, since a child's peak memory counts its parent's.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
DATA, MODELS, WORK = (Path(argument).resolve() for argument in sys.argv[1:4])
PACKAGES = {
    "edgepest": [f"{HERE.parents[1]}[openvino]"],
    "edgepest-base": [HERE.parents[1]],
    "ultralytics": ["ultralytics"],
    "onnxruntime": ["onnxruntime"],
    "nncf": ["nncf", "openvino"],
}
YOLOS = {"pytorch": "yolo.pt", "onnxruntime": "yolo.onnx", "openvino": "yolo_openvino_model"}
SUBJECTS, WIDE = ("subject", "subject-224"), ("tiled", "counter")
ROUNDS, TURN_S, COMMAND_ROUNDS = 20, 0.25, 3
EXPECTED = {"long.mp4": 606, "still.mp4": 600, "short.mp4": 60, "smooth": 60, "noisy": 60, "0.jpg": 1}
_EDGE = 4
OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1", "CI": "true"}
os.environ |= OFFLINE | {"NNCF_CI": "1", "YOLO_CONFIG_DIR": str(WORK), "XDG_CACHE_HOME": str(WORK / "cache")}


def python(environment):
    return WORK / environment / "bin/python" if environment else sys.executable


def quietly(*command):
    subprocess.run(command, check=True, stdout=sys.stderr)


def install():
    for name, packages in PACKAGES.items():
        pip, size = [python(name), "-m", "pip", "install", "--quiet"], WORK / f"{name}.mb"
        if not size.exists():
            quietly(sys.executable, "-m", "venv", WORK / name)
        if name.startswith("edgepest") or not size.exists():
            quietly(*pip, *packages)
            megabytes = int(subprocess.check_output(["du", "-sb", WORK / name]).split()[0]) / 1e6
            if name == "ultralytics":  # its faster back ends do not count towards its size
                quietly(*pip, "onnx", "onnxslim", "onnxruntime", "openvino")
            size.write_text(f"{megabytes:.0f}")


def prepare(product, environment, job, *arguments):
    if not (WORK / product).exists():
        quietly(python(environment), HERE / "prepare.py", job, WORK, *arguments)


def report(row, unit, figures, **more):
    rounded = {name: round(value, 3) for name, value in figures.items()}
    print(json.dumps({"row": row, "unit": unit, "figures": rounded, **more}), flush=True)


def race_calls(contestants):
    """The median ms of each. All stay loaded, and one runs at a time."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = {
            name: stack.enter_context(subprocess.Popen([python(env), HERE / "contestant.py", *rest], **pipes))
            for name, (env, *rest) in contestants.items()
        }

        def turn(process):
            print(TURN_S, file=process.stdin, flush=True)
            samples = json.loads(process.stdout.readline())
            time.sleep(0.05)  # for its threads to stop spinning
            return samples

        rounds = [{name: turn(process) for name, process in processes.items()} for _ in range(1 + ROUNDS)]
    return {name: statistics.median(ms for one in rounds[1:] for ms in one[name]) for name in contestants}


def run_command(command):
    began, times, results = time.perf_counter(), [], []
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    for line in process.stdout:
        times.append(time.perf_counter() - began)
        results.append(line)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) < 2 and len(times) == EXPECTED[Path(command[-1]).name], command
    steady = times[_EDGE:-_EDGE] or times  # ours works ahead, which would flatter the ends
    results = [json.loads(line) for line in results]
    return {
        "first_s": times[0],
        "rate": (len(steady) - 1) / (steady[-1] - steady[0] or 1),
        "peak_mb": usage.ru_maxrss * 1024 / 1e6,
        "results": Counter(
            " ".join(one.get(key, "") for key in ("backend", "precision", "status")).strip()
            for one in results
        ),
    }


def race_commands(row, measures, source, models, yolos, environments=("edgepest",)):
    """A first round, left out, fills each side's caches."""
    commands = {
        f"ultralytics {name}": [
            python("ultralytics"),
            HERE / "contestant.py",
            "predict",
            WORK / YOLOS[name],
            source,
        ]
        for name in yolos
    } | {
        f"{env} {model}": [WORK / env / "bin/edgepest", "grade", "--json", MODELS / model, source]
        for env in environments
        for model in models
    }
    rounds = [{name: run_command(one) for name, one in commands.items()} for _ in range(1 + COMMAND_ROUNDS)]
    results = {name: run["results"] for name, run in rounds[-1].items()}
    for key, unit in measures.items():
        medians = {name: statistics.median(one[name][key] for one in rounds[1:]) for name in commands}
        report(row, unit, medians, results=results)


def frame():
    contestants = {
        f"ultralytics {name}": ("ultralytics", "ultralytics", WORK / file, WORK / "subjects.npy")
        for name, file in YOLOS.items()
    }
    for model in (*SUBJECTS, *WIDE):
        frames = WORK / ("leaves.npy" if model in WIDE else "subjects.npy")
        contestants[f"edgepest {model}"] = ("edgepest", "reading", MODELS / model, frames)
    report("1080p frame", "ms", race_calls(contestants))


def video():
    rate = {"rate": "a second"}
    race_commands("1080p H.264, moving", rate, WORK / "long.mp4", SUBJECTS, ["openvino"])
    race_commands("1080p H.264, still", rate, WORK / "still.mp4", SUBJECTS, ["openvino"])
    race_commands("1080p H.264, moving, in tiles", rate, WORK / "short.mp4", WIDE, [])


def photos():
    for kind in ("smooth", "noisy"):
        megabytes = statistics.mean(file.stat().st_size for file in (WORK / kind).iterdir()) / 1e6
        row = f"12 MP JPEGs of {megabytes:.1f} MB"
        race_commands(row, {"rate": "a second"}, WORK / kind, SUBJECTS, ["openvino"])


def start():
    measures, installs = {"first_s": "s", "peak_mb": "MB"}, ("edgepest", "edgepest-base")
    race_commands("first result", measures, WORK / "smooth/0.jpg", ["subject"], YOLOS, installs)


def models():
    for name in ("aphid-resnetswin", "hypest-net"):
        prepare(f"{name}.npy", None, "plain_graph", MODELS / name)
        prepare(f"{name}-transformer.xml", "nncf", "quantised", name)
        contestants = {
            "pytorch eager": (None, "eager", MODELS / name),
            "onnxruntime": ("onnxruntime", "onnxruntime", WORK / f"{name}.onnx"),
            "nncf default": ("nncf", "openvino", WORK / f"{name}-default.xml"),
            "nncf transformer": ("nncf", "openvino", WORK / f"{name}-transformer.xml"),
            "edgepest": ("edgepest", "model_only", MODELS / name),
        }
        report(
            name, "ms", race_calls({who: (*how, WORK / f"{name}.npy") for who, how in contestants.items()})
        )


def disk():
    names = ("ultralytics", "edgepest", "edgepest-base")
    report("install", "MB", {name: int((WORK / f"{name}.mb").read_text()) for name in names})


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    install()
    prepare("leaves.npy", None, "inputs", DATA)
    prepare(YOLOS["openvino"], "ultralytics", "yolo")
    rows = {row.__name__: row for row in (frame, video, photos, start, models, disk)}
    for asked in sys.argv[4:] or rows:
        rows[asked]()
