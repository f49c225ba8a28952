"""Which folders `bench` times."""

import logging
from collections.abc import Sequence
from pathlib import Path

from edgepest import __version__
from edgepest.core.disk import cache_folder
from edgepest.core.folder import DEMO_FOLDER, MANIFEST, ModelFolder
from edgepest.core.machine import has_train_extra
from edgepest.core.manifest import TARGETS_MS
from edgepest.core.progress import Progress, tracked

log = logging.getLogger(__name__)


def prepare(out: Path, progress: Progress, reuse: bool = False) -> list[ModelFolder]:
    """A timing-only folder of each published architecture, under `out`."""
    names = [name for name in TARGETS_MS if not (reuse and (out / name / MANIFEST).exists())]
    if names:
        from edgepest.workflows.timing_models import write_timing_model  # needs torch

        for name in tracked(names, len(names), "Preparing timing-only models", progress):
            write_timing_model(name, out / name)
    return [ModelFolder.open(out / name) for name in TARGETS_MS]


def default_models(progress: Progress) -> list[ModelFolder]:
    demo = ModelFolder.open(DEMO_FOLDER)
    if has_train_extra():
        return [demo, *prepare(cache_folder(f"timing-{__version__}"), progress, reuse=True)]
    log.info(
        "Skipped the full %s: building them needs the `train` extra. On a machine that has it, run "
        "`edgepest bench --prepare DIR`, carry DIR here, and run `edgepest bench DIR`.",
        " and ".join(TARGETS_MS),
    )
    return [demo]


def named_models(paths: Sequence[Path]) -> list[ModelFolder]:
    """Each path is a model folder, or a folder of them."""
    folders = []
    for path in paths:
        inside = sorted(found.parent for found in path.glob(f"[!.]*/{MANIFEST}"))
        folders += [
            ModelFolder.open(one) for one in (inside if not (path / MANIFEST).exists() else []) or [path]
        ]
    return folders
