"""One camera at its place in the field: from its frames to readings."""

import itertools
import math
import statistics
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from edgepest.core import images
from edgepest.core.images import Pixels, Size
from edgepest.core.latency import choose_target
from edgepest.core.listing import printable
from edgepest.core.manifest import Manifest
from edgepest.core.reading import NOT_WATCHING, CameraReading, Reading
from edgepest.runtime.box.config import BoxConfig, CameraConfig
from edgepest.runtime.box.frozen import Freeze
from edgepest.runtime.box.heat import Thermostat
from edgepest.runtime.box.model_slot import ModelSlot
from edgepest.runtime.box.repeats import Repeats
from edgepest.runtime.box.sighting import Sighting
from edgepest.runtime.box.steady import Steady
from edgepest.runtime.clock import Clock, Moment, iso
from edgepest.runtime.confidence import vote
from edgepest.runtime.files import grade_frame
from edgepest.runtime.grader import Grader
from edgepest.runtime.sources.cameras import Camera
from edgepest.runtime.sources.frames import Frame, Gap
from edgepest.runtime.sources.viewfinder import Viewfinder

_FEWEST_LAPSE_S, _FOLDER_LAPSE_S = 60, 26 * 3600
_RECENT_COUNTS = 5
_MOST_SCALE = 4


@dataclass(frozen=True)
class Entry:
    """A reading on its way to the store."""

    reading: CameraReading
    jpeg: bytes | None = None
    file_keys: tuple[str, ...] = ()
    plain_jpeg: bytes | None = None
    """Where `jpeg` has marks, the picture without them, to train on."""


def _ids() -> Iterator[str]:
    """Random for each run and then counted, so that an index of them grows at a few places only."""
    run = uuid.uuid4().hex[:24]
    return (f"{run}{number:08x}" for number in itertools.count())


class _Track:
    """What is remembered of one model on one camera."""

    def __init__(self, series: str, slot: ModelSlot, settings: CameraConfig, sparse: bool) -> None:
        self._sparse = sparse
        self.series, self.slot, self.repeats, self._settings = series, slot, Repeats(), settings
        self.steady: Steady | None = None
        self.shown: str | None = None
        self.counts: deque[int] = deque(maxlen=_RECENT_COUNTS)

    @property
    def grader(self) -> Grader:
        grader = self.slot.grader.with_any_picture(self._settings.any_picture)
        counts = grader.manifest.task == "count"
        return grader.with_limits(self._settings.limits, self._settings.unit) if counts else grader

    def steady_for(self, manifest: Manifest) -> Steady:
        if not self.steady or self.steady.labels != manifest.labels:
            self.steady = Steady(
                manifest.labels, manifest.task != "classes", None if self._sparse else self._settings.steady_s
            )
        return self.steady


class Post:
    def __init__(
        self,
        name: str,
        camera: Camera,
        settings: CameraConfig,
        slots: Mapping[str, ModelSlot],
        box: BoxConfig,
        clock: Clock,
        thermostat: Thermostat,
    ) -> None:
        self.name, self.camera, self.settings = name, camera, settings
        self._box, self._clock, self._thermostat = box, clock, thermostat
        self.slots, self._tracks = (
            slots,
            [_Track(series, slot, settings, camera.kind == "folder") for series, slot in slots.items()],
        )
        self._freeze, self.finder = Freeze(settings.frozen_s), Viewfinder()
        self.sightings: dict[str, Sighting] | None = None
        """Each series' latest, once a page has put a dictionary here."""
        self._ids = _ids()
        self._pictured_at_s = -math.inf
        self._size: Size | None = None
        self._first_width = settings.frame_width
        self.is_reported_down = False
        """Whether the last reading of an earlier run is `no_signal`."""

    @property
    def answered_at_s(self) -> float:
        return max(track.slot.grader.runner.answered_at_s for track in self._tracks)

    def grader(self, series: str) -> Grader:
        return next(track.grader for track in self._tracks if track.series == series)

    def region(self, picture: Pixels) -> Pixels:
        (left, top, right, bottom), (width, height) = self.settings.region, images.size_of(picture)
        rows = slice(int(top * height), math.ceil(bottom * height))
        return picture[rows, int(left * width) : math.ceil(right * width)]

    def scale(self, width: int) -> float:
        """A camera that changes its resolution still sees the same leaf."""
        if self.camera.kind == "live":
            self._first_width = self._first_width or width
        return min(self.settings.scale * (self._first_width or width) / width, _MOST_SCALE)

    def lapse_s(self) -> float:
        if self.camera.kind == "folder":
            return self.settings.lapse_s or _FOLDER_LAPSE_S
        three_missed_s = 3.5 * self._thermostat.pace(self.camera.interval_s)
        return self.settings.lapse_s or max(_FEWEST_LAPSE_S, three_missed_s)

    def recall(self, stored: Iterable[CameraReading]) -> None:
        """Go on from an earlier run: a trail camera may send one photo a day to a box that sleeps."""
        now = self._clock.now()
        for reading, track in itertools.product(stored, self._tracks):
            self.is_reported_down = reading.status == "no_signal"
            manifest, ago_s = track.grader.manifest, now.wall.timestamp() - reading.unix_s
            if reading.model == manifest.model_id and reading.label in manifest.labels and ago_s >= 0:
                taken_s = now.monotonic_s - ago_s - (reading.age_ms or 0) / 1000
                track.steady_for(manifest).add(vote(reading), taken_s, self.lapse_s())

    def _graded(
        self, track: _Track, frame: Frame | Gap, scale: float, frozen: bool, at_s: float
    ) -> tuple[Reading, dict[str, object]]:
        source, grader = (
            printable(frame.origin.path) if frame.origin else self.camera.source,
            track.grader,
        )
        reading, manifest = grade_frame(grader, frame, source, scale), grader.manifest
        if frozen and reading.probabilities:  # a black night is constant too, and stays `dark`
            reading = grader.no_label(source, "frozen", "the picture has stopped changing")
        facts: dict[str, object] = {"series": track.series, "task": manifest.task}
        if target := choose_target(self._box.target_ms, manifest.architecture):
            facts |= {"target_ms": target.limit_ms, "target_scope": target.scope}
        age_s = 0.0
        if isinstance(frame, Frame):
            facts |= {"age_ms": frame.age_ms, "dropped": frame.dropped, "decode_ms": frame.decode_ms}
            # A folder's backlog is not news of the plant as it is now.
            age_s = (frame.age_ms or 0) / 1000 if frame.origin else 0
        steady = track.steady_for(manifest)
        label, lapse_s = steady.add(vote(reading), at_s - age_s, self.lapse_s())
        if reading.graded_count is not None and vote(reading):
            track.counts.append(reading.graded_count)
        if lapse_s and lapse_s > age_s and reading.status not in NOT_WATCHING:
            count = statistics.median_low(list(track.counts)[-steady.readings :]) if track.counts else None
            facts |= {"steady_label": label, "steady_count": count, "lapse_s": round(lapse_s - age_s, 1)}
        return reading, facts

    def _placed(self, reading: Reading, now: Moment, facts: dict[str, object]) -> CameraReading:
        return CameraReading(
            **reading.to_dict(),
            **self.settings.model_dump(include={"field", "plot", "latitude", "longitude"}),
            **facts,  # type: ignore[arg-type]
            id=next(self._ids),
            box=self._box.box,
            camera=self.name,
            time=iso(now.wall),
            clock_trusted=now.trusted,
            boot_id=self._clock.boot_id,
            monotonic_s=round(now.monotonic_s, 3),
            temperature_c=self._thermostat.temperature_c,
        )

    def _wants_picture(self, track: _Track, reading: CameraReading, at_s: float) -> bool:
        """A new steady grade is shown by the first frame that has it too."""
        changed = reading.label == reading.steady_label not in (None, track.shown)
        track.shown = reading.label if changed else track.shown
        due = 0 < self.settings.evidence_every_s <= at_s - self._pictured_at_s and reading.status != "dark"
        if changed or due:
            self._pictured_at_s = at_s
        return changed or due

    def read(self, frame: Frame | Gap) -> Iterator[Entry]:
        """What to store for a frame: a reading for each model, less repeated faults."""
        now, live, frozen, scale = self._clock.now(), self.camera.kind == "live", False, 1.0
        at_s = now.monotonic_s
        self.finder.show(frame)
        if isinstance(frame, Frame):
            before, self._size = self._size, images.size_of(frame.picture)
            if live and before not in (None, self._size):
                yield from self.read(Gap("no_signal", f"the picture changed from {before} to {self._size}"))
                for track in self._tracks:
                    track.steady = None
            frozen = live and self._freeze.is_frozen(frame.picture, now.monotonic_s)
            frame, scale = replace(frame, picture=self.region(frame.picture)), self.scale(self._size.width)
            at_s = at_s if frame.position_s is None else frame.position_s
        for track in self._tracks:
            graded, facts = self._graded(track, frame, scale, frozen, at_s)
            entry = Entry(reading := self._placed(graded, now, facts))
            if isinstance(frame, Frame):
                seen = Sighting(frame.picture, reading, track.slot.grader.manifest.framing, scale)
                if self.sightings is not None:
                    self.sightings[track.series] = seen
                if self._wants_picture(track, reading, at_s):
                    entry = Entry(
                        reading, seen.jpeg(), (), seen.jpeg(marked=False) if reading.insects else None
                    )
            if not entry.jpeg:  # a colony's places would make each row many times larger
                entry = Entry(replace(reading, insects=None, areas=None))
            if not live:
                last = track is self._tracks[-1]
                yield replace(entry, file_keys=frame.origin.keys if frame.origin and last else ())
                continue
            for passed in track.repeats.add(entry.reading, alone=bool(entry.jpeg)):
                yield entry if passed is entry.reading else Entry(passed)

    def release(self) -> list[Entry]:
        """The repeated faults that are still being counted."""
        return [Entry(reading) for track in self._tracks for reading in track.repeats.release()]
