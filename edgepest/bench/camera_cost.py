"""What one camera costs the device, measured while no other is running."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import mean, median

from edgepest.bench.frame_sampler import CameraMeasurementError, FrameSample, FrameSampler
from edgepest.core.images import Size
from edgepest.core.latency import LatencySummary
from edgepest.runtime.box.post import Post

_PERIOD_TOLERANCE = 1.25
_MIN_FRAME_COPIES = 3
"""The frame, its scaled copy and its tiles. Memory that another camera has freed hides them from the RSS."""


@dataclass(frozen=True)
class ModelLatency:
    model_id: str
    backend: str
    precision: str
    tile_count: int
    latency: LatencySummary


@dataclass(frozen=True)
class CameraCost:
    """Each time is for one frame, through all of the camera's models."""

    name: str
    frame_size: Size
    interval_s: float | None
    """None for a watched directory, whose rate is not known."""
    frame_period_s: float | None
    """How often a live camera delivered a frame."""
    receive_cores: float
    """Used continuously, whether or not a frame is due."""
    decode_ms: float
    decode_cpu_ms: float
    model_ms: float
    model_cpu_ms: float
    processing_ms: float
    """Checks, resizing and postprocessing."""
    processing_cpu_ms: float
    memory_mb: float
    models: list[ModelLatency]
    refused_status: str | None
    """The status of refused frames, in place of which synthetic ones were graded."""

    @property
    def total_ms(self) -> float:
        return self.decode_ms + self.processing_ms + self.model_ms

    @property
    def is_source_too_slow(self) -> bool:
        """Whether the camera itself, and not the device, fails to keep to the interval."""
        if not (self.interval_s and self.frame_period_s):
            return False
        return self.frame_period_s > _PERIOD_TOLERANCE * max(self.interval_s, self.total_ms / 1000)


def summarise_models(samples: Sequence[FrameSample]) -> list[ModelLatency]:
    models = []
    for readings in zip(*(sample.readings for sample in samples), strict=True):
        last = readings[-1]
        if latency := LatencySummary.from_readings(readings):
            models.append(ModelLatency(last.model, last.backend, last.precision, last.tiles, latency))
    return models


def _find_frame_period_s(samples: Sequence[FrameSample]) -> float | None:
    """Return the time between the source's frames, dropped ones included."""
    elapsed_s = samples[-1].time_s - samples[0].time_s
    return elapsed_s / sum(1 + sample.dropped_count for sample in samples[1:]) if elapsed_s > 0 else None


def _find_interval_s(post: Post, frame_period_s: float | None) -> float | None:
    """An interval of 0 asks for every frame, so `frame_period_s` applies."""
    if post.camera.kind == "folder":
        return None
    if not (interval_s := post.camera.interval_s or frame_period_s):
        raise CameraMeasurementError("it has too few frames to show its frame rate; set interval_s")
    return interval_s


def measure_camera_cost(post: Post, duration_s: float) -> CameraCost:
    """Read the camera for at least `duration_s`, and then leave a live one idle for as long."""
    is_live = post.camera.kind == "live"
    with closing(FrameSampler(post)) as sampler:
        initial_memory_mb = sampler.usage.read_memory_mb()
        samples = sampler.take_samples(duration_s)
        receive_cores = sampler.measure_idle_cores(duration_s) if is_live else 0.0

    # Decoding takes the mean, since a frame costs more the further it is from a keyframe. Grading takes
    # the median, which leaves out the evidence JPEG that a camera's first steady grade causes.
    decode_ms = mean(sample.decode_ms for sample in samples)
    capture_cpu_ms = 1000 * mean(s.capture.cpu_s - receive_cores * s.capture.wall_s for s in samples)
    grading_ms = 1000 * median(sample.grading.wall_s for sample in samples)
    grading_cpu_ms = 1000 * median(s.grading.cpu_s - receive_cores * s.grading.wall_s for s in samples)
    model_ms = median(sum(reading.inference_ms or 0 for reading in sample.readings) for sample in samples)
    processing_ms = grading_ms - model_ms
    processing_cpu_ms = max(0.0, min(processing_ms, grading_cpu_ms))  # at most one core

    frame_period_s = _find_frame_period_s(samples)
    frame_size = max((sample.size for sample in samples), key=lambda size: size.width * size.height)
    min_memory_mb = _MIN_FRAME_COPIES * 3 * frame_size.width * frame_size.height / 1e6
    return CameraCost(
        name=post.name,
        frame_size=frame_size,
        interval_s=_find_interval_s(post, frame_period_s),
        frame_period_s=frame_period_s if is_live else None,
        receive_cores=receive_cores,
        decode_ms=decode_ms,
        decode_cpu_ms=max(capture_cpu_ms, decode_ms),
        model_ms=model_ms,
        model_cpu_ms=max(0.0, grading_cpu_ms - processing_cpu_ms),
        processing_ms=processing_ms,
        processing_cpu_ms=processing_cpu_ms,
        memory_mb=max(min_memory_mb, max(sample.memory_mb for sample in samples) - initial_memory_mb),
        models=summarise_models(samples),
        refused_status=sampler.refused_status,
    )
