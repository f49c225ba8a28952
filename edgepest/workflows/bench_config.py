"""Measure a device config's cameras and models, with no store, page, broker or alerts."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from edgepest.bench.camera_cost import CameraCost, measure_camera_cost, summarise_models
from edgepest.bench.capacity import MAX_UTILISATION, estimate_capacity
from edgepest.bench.device_limits import read_device_limits
from edgepest.bench.device_result import DeviceResult
from edgepest.bench.frame_sampler import CameraMeasurementError, FrameSampler
from edgepest.bench.frames import DEFAULT_FRAME_SIZE, build_timing_grader, draw_frame, grade_in_full
from edgepest.core.folder import ModelFolder
from edgepest.core.progress import Progress
from edgepest.runtime.backends import selection
from edgepest.runtime.box.heat import Thermostat
from edgepest.runtime.box.model_slot import ModelSlot
from edgepest.runtime.box.post import Post
from edgepest.runtime.clock import Clock
from edgepest.runtime.grader import Grader
from edgepest.runtime.sensors import Sensors
from edgepest.workflows.box import Box

log = logging.getLogger(__name__)


@contextmanager
def open_pipelines(box: Box, progress: Progress) -> Iterator[list[Post]]:
    """Yield each camera's pipeline, on the back end that a monitor would choose. None is connected yet."""
    config, cameras = box.config, box.cameras()
    clock, thermostat = Clock(config.trust_clock), Thermostat(Sensors(), config.hot_c)
    with ExitStack() as graders:

        def load_grader(path: str) -> Grader:
            model_directory = ModelFolder.open(path)
            variant, backend = selection.start(model_directory, config.backend, config.precision, progress)
            grader = graders.enter_context(closing(build_timing_grader(model_directory, variant, backend)))
            # The back end's own buffers must not be counted as the first camera's memory.
            grade_in_full(grader, draw_frame(DEFAULT_FRAME_SIZE))
            return grader

        slots_by_path: dict[str, ModelSlot] = {}
        posts = []
        for name, (camera, settings) in cameras.items():
            paths_by_series = box._models(settings)
            for path in paths_by_series.values():
                if path not in slots_by_path:
                    slots_by_path[path] = ModelSlot(path, load_grader)
            slots = {series: slots_by_path[path] for series, path in paths_by_series.items()}
            posts.append(Post(name, camera, settings, slots, config, clock, thermostat))
        yield posts


def _measure_together(
    posts: Sequence[Post], costs: dict[str, CameraCost], errors: dict[str, str], duration_s: float
) -> None:
    """Replace the latencies in `costs` by those with all `posts` running, since they wait for each other."""
    log.info("Measuring %d cameras together.", len(posts))
    # Shortened intervals must leave time for every camera's frame, or they would cause a queue themselves.
    min_cycle_s = sum(costs[post.name].total_ms for post in posts) / 1000 / MAX_UTILISATION
    samplers = [FrameSampler(post, min_cycle_s) for post in posts]

    def measure_latency(name: str, sampler: FrameSampler) -> None:
        try:
            with closing(sampler):
                samples = sampler.take_samples(duration_s, peers=samplers)
            costs[name] = replace(costs[name], models=summarise_models(samples))
        except CameraMeasurementError as error:
            errors[name] = f"{error}, with all cameras running"

    with ThreadPoolExecutor(len(posts)) as pool:
        try:
            list(pool.map(measure_latency, [post.name for post in posts], samplers))
        finally:  # or Ctrl-C would wait for every camera
            for sampler in samplers:
                sampler.stop()


def measure_device(posts: Sequence[Post], duration_s: float) -> DeviceResult:
    """Measure each camera alone for its cost, and then the live ones together for their latency."""
    limits = read_device_limits()
    costs: dict[str, CameraCost] = {}
    errors: dict[str, str] = {}
    for position, post in enumerate(posts, 1):
        log.info("Measuring %s (%d of %d).", post.name, position, len(posts))
        try:
            costs[post.name] = measure_camera_cost(post, duration_s)
        except CameraMeasurementError as error:
            errors[post.name] = str(error)
    capacity = estimate_capacity(list(costs.values()), limits)
    live_posts = [post for post in posts if post.name in costs and post.camera.kind == "live"]
    if len(live_posts) > 1:
        _measure_together(live_posts, costs, errors, duration_s)
    return DeviceResult(list(costs.values()), errors, limits, capacity)
