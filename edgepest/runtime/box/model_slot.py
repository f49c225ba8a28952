"""A model that is replaced, while the box runs, by replacing its folder."""

import logging
import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from edgepest.core.errors import BadInput, EdgepestError
from edgepest.core.folder import ModelFolder
from edgepest.runtime.backends.selection import matching
from edgepest.runtime.backends.variants import CPU_FALLBACK_GRAPH
from edgepest.runtime.grader import Grader

log = logging.getLogger(__name__)

POLL_S = 2.0


class ModelSlot:
    """`spare` keeps a copy of the last model that ran, for a start at which the folder is unusable.

    Whoever reads `grader` keeps that one for the frame. An old one is freed when its last frame is done.
    """

    def __init__(self, path: str, load: Callable[[str], Grader], spare: Path | None = None) -> None:
        self._path, self._load, self._spare = path, load, spare
        self._tried = self._listing()
        has_spare = bool(spare and spare.exists())
        try:
            self.grader = self._loaded(for_field=has_spare)
        except EdgepestError as error:
            if not has_spare:
                raise
            self.grader = load(str(spare))
            log.warning("%s Running the last model that worked, %s.", error, self.grader.manifest.model_id)
        else:
            self._keep_spare()

    def _loaded(self, for_field: bool) -> Grader:
        """Loading checks the hashes, and the answers against the reference."""
        if for_field and (purpose := ModelFolder.open(self._path).manifest.purpose) != "field":
            raise BadInput(f"{self._path} now holds a {purpose} model.")
        return self._load(self._path)

    def _listing(self) -> list[tuple[str, int, int, int]]:
        with suppress(OSError):
            files = ((entry.name, entry.stat()) for entry in os.scandir(self._path) if entry.is_file())
            return sorted((name, about.st_ino, about.st_size, about.st_ctime_ns) for name, about in files)
        return []

    def _keep_spare(self) -> None:
        if not self._spare or self.grader.manifest.purpose == "demo" or not self._tried:
            return
        running = ModelFolder(Path(self._path), self.grader.manifest)
        variant = matching(self.grader.backend, self.grader.precision)[0]
        roles = {*running.beside_graphs, variant.graph}
        if variant.on_gpu and running.has(CPU_FALLBACK_GRAPH):  # the GPU may fail when this copy is needed
            roles.add(CPU_FALLBACK_GRAPH)
        wanted = {role: self.grader.manifest.files[role] for role in roles}
        try:
            if wanted.items() <= ModelFolder.open(self._spare).manifest.files.items():
                return
        except EdgepestError:
            shutil.rmtree(self._spare, ignore_errors=True)
        try:
            running.copy(self._spare, roles, overwrite=True)
        except (EdgepestError, OSError) as error:
            log.warning("No spare copy of the model was kept: %s", error)

    def _replace(self) -> None:
        old = self.grader.manifest
        if ModelFolder.open(self._path).manifest.checksum == old.checksum:
            return
        self.grader = self._loaded(for_field=old.purpose == "field")
        log.warning("Switched from %s to %s.", old.model_id, self.grader.manifest.model_id)
        self._keep_spare()

    def follow(self, stop: threading.Event) -> None:
        """Try the folder each time that it has changed and then rested."""
        earlier = self._tried
        while not stop.wait(POLL_S):
            listing = self._listing()
            if listing == earlier != self._tried:
                self._tried = listing
                try:
                    self._replace()
                except Exception as error:  # noqa: BLE001 - whatever a new model does, the old one goes on
                    log.warning("%s Keeping %s.", error, self.grader.manifest.model_id)
            earlier = listing
