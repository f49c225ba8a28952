"""Run the monitor, showing each grade and the running latency against the target."""

import errno
from collections import Counter, defaultdict, deque
from functools import partial

from edgepest.cli.output import describe, harmless, write_json, write_line
from edgepest.cli.terminal import note, on_stop_signals
from edgepest.core.latency import RECENT_READING_COUNT, LatencySummary
from edgepest.core.reading import CameraReading
from edgepest.runtime.box.monitor import Monitor


class LiveView:
    """A `quiet` one shows a camera only when its status or steady grade changes."""

    def __init__(self, json: bool, quiet: bool = False) -> None:
        self._json, self._quiet = json, quiet
        self._recent_readings: dict[tuple[str, str], deque[CameraReading]] = defaultdict(
            partial(deque, maxlen=RECENT_READING_COUNT)
        )
        self._shown: dict[tuple[str, str], object] = {}
        self.statuses: Counter[str] = Counter()
        self.heard: set[str] = set()

    def _describe_latency(self, camera: str, model: str) -> str:
        latency = LatencySummary.from_readings(self._recent_readings[camera, model])
        return latency.describe() if latency else ""

    def describe_latencies(self) -> list[str]:
        """Return a line for each camera and model that graded a frame."""
        return [
            f"{camera}, by {model}: {self._describe_latency(camera, model)}."
            for camera, model in self._recent_readings
        ]

    def show(self, reading: CameraReading) -> None:
        self.statuses[reading.status] += reading.repeats
        if reading.tile_ms is not None:
            self._recent_readings[reading.camera, reading.model].append(reading)
        if reading.inference_ms is not None or reading.status == "inactive":
            self.heard.add(reading.camera)
        state = (reading.status, reading.reason, reading.steady_label)
        before, self._shown[reading.camera, reading.model] = (
            self._shown.get((reading.camera, reading.model)),
            state,
        )
        if self._quiet and state == before:
            return
        try:
            if self._json:
                write_json(reading.to_dict())
            elif reading.label:
                write_line(f"{describe(reading)}  {self._describe_latency(reading.camera, reading.model)}")
            else:
                write_line(describe(reading))
        except OSError as error:
            if error.errno != errno.ENOSPC:  # a log on a full card must not end the season
                raise


def watch(monitor: Monitor, view: LiveView, seconds: float | None = None) -> bool:
    """Whether all went well. Being told to stop is no failure, whatever the cameras were doing."""
    for slot in monitor.slots:
        note(
            f"Grading with {slot.grader.manifest.model_id} on {slot.grader.backend} {slot.grader.precision}."
        )
    signalled: list[bool] = []

    def stop() -> None:
        signalled.append(True)
        monitor.stop()

    with on_stop_signals(stop):
        monitor.run(view.show, seconds)
    counts = ", ".join(f"{count} {status}" for status, count in view.statuses.most_common()) or "none"
    note(f"Readings: {counts}.")
    for line in view.describe_latencies():
        note(harmless(line))
    if unstored := monitor.store.waiting + monitor.store.lost:
        note(f"{unstored} readings could not be stored. Make room on the disk.")
    silent = [
        post.name for post in monitor.posts if post.name not in view.heard and post.camera.kind != "folder"
    ]
    if silent:
        note(f"No frame was graded from {', '.join(silent)}.")
    return not unstored and bool(signalled or not (silent or view.statuses["unreadable"]))
