"""A monitor from a box's config."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from edgepest.core.errors import BadInput
from edgepest.core.folder import DEMO
from edgepest.core.listing import printable
from edgepest.core.secrets import is_tls_url, lacks_password
from edgepest.core.settings import place_in, read_toml
from edgepest.fleet.config import Links
from edgepest.runtime.box.config import BoxConfig, CameraConfig
from edgepest.runtime.box.heat import Thermostat
from edgepest.runtime.box.model_slot import ModelSlot
from edgepest.runtime.box.monitor import Monitor
from edgepest.runtime.box.post import Post
from edgepest.runtime.clock import Clock
from edgepest.runtime.grader import Grader
from edgepest.runtime.sensors import Sensors
from edgepest.runtime.sources.cameras import USB_BY_NUMBER, Camera, open_camera
from edgepest.runtime.store.reader import Selection, stored_readings
from edgepest.runtime.store.writer import Store
from edgepest.workflows import referred, services

log = logging.getLogger(__name__)

Load = Callable[[str, str, str], Grader]
"""Opens a model on a back end at a precision."""
_SPARES = "last-models"
_ROW_BYTES, _DAYLIGHT_S, _SEASON_DAYS = 450, 14 * 3600, 150
_RECALLED_LAPSES = 5


class LinkedBoxConfig(BoxConfig, Links):
    pass


@dataclass(frozen=True)
class Box:
    config: LinkedBoxConfig
    file: Path | None = None

    @classmethod
    def read(cls, file: Path) -> "Box":
        config = read_toml(file, LinkedBoxConfig)
        if config.mqtt and "box" not in config.model_fields_set:  # boxes from one image share a host name
            raise BadInput(
                f'{file} has a broker and no box name. Add one of its own at the top: box = "box-07".'
            )
        return cls(config, file)

    @classmethod
    def of(cls, model: str, sources: Sequence[str]) -> "Box":
        cameras = [CameraConfig(source=source) for source in sources]
        return cls(LinkedBoxConfig.model_construct(models=[model], camera=cameras))

    def overridden(self, **typed: Any) -> "Box":
        """What is typed on the command line wins, over a camera's own setting too."""
        typed = {key: value for key, value in typed.items() if value not in (None, "")}
        own = {key: value for key, value in typed.items() if key in CameraConfig.model_fields}
        cameras = [camera.model_copy(update=own) for camera in self.config.camera]
        return replace(self, config=self.config.model_copy(update={**typed, "camera": cameras}))

    def with_login(self, settings: dict[str, str | None]) -> "Box":
        """Apply password keys to the URLs that lack a password, and `ca_file` to those with TLS."""
        cameras = list(self.config.camera)
        for key, value in settings.items():
            applies_to = is_tls_url if key == "ca_file" else lacks_password
            indices = [index for index, camera in enumerate(cameras) if applies_to(camera.source)]
            if value and not indices:
                url_form = "rtsps://HOST/PATH" if key == "ca_file" else "rtsp://USER@HOST/PATH"
                raise BadInput(f"No source takes a {key}. It is for a URL like {url_form}.")
            for index in indices:
                cameras[index] = cameras[index].model_copy(update={key: value})
        return replace(self, config=self.config.model_copy(update={"camera": cameras}))

    def _path(self, name: str) -> Path:
        return referred.beside(self.file, name)

    @property
    def store(self) -> Path:
        return self._path(self.config.store)

    def _models(self, camera: CameraConfig) -> dict[str, str]:
        """By series: the folder's name, which outlives a replaced model. A repeated name is numbered."""
        paths = dict.fromkeys(name if name == DEMO else str(self._path(name)) for name in camera.models)
        names = [printable(Path(os.path.abspath(path)).name) for path in paths]  # noqa: PTH100 - links stay
        numbered = (f"{name} #{n}" if name in names[: n - 1] else name for n, name in enumerate(names, 1))
        return dict(zip(numbered, paths, strict=True))

    def _camera(self, number: int, all_settings: Sequence[CameraConfig]) -> Camera:
        settings, earlier = all_settings[number], all_settings[:number]
        if not settings.models:
            raise BadInput("No model is named. Set `model` at the top of the file or for this camera.")
        if any((other.name or other.source) == (settings.name or settings.source) for other in earlier):
            raise BadInput("A camera is given twice. Give each camera once, under its own name.")
        on_usb = [s for s in all_settings if USB_BY_NUMBER.fullmatch(s.source) or "/dev/v4l/" in s.source]
        if self.file and len(on_usb) > 1 and USB_BY_NUMBER.fullmatch(settings.source):
            raise BadInput(
                "USB cameras can swap numbers at a restart, and their plots with them. "
                "Name each by its link in /dev/v4l/by-id or /dev/v4l/by-path."
            )
        password = referred.read_password(self.file, settings.password_file, settings.password_env)
        ca_file = self._path(settings.ca_file) if settings.ca_file else None
        camera = open_camera(
            settings.source, settings.interval_s, self._path(""), password, ca_file, settings.timeout_s
        )
        if camera.kind == "folder" and self.store.resolve().is_relative_to(
            self._path(settings.source).resolve()
        ):
            raise BadInput(
                "The store is inside the watched folder, which would grade its own pictures. Move it."
            )
        return camera

    def cameras(self) -> dict[str, tuple[Camera, CameraConfig]]:
        """By name."""
        settings, cameras = self.config.cameras(), []
        for number in range(len(settings)):
            try:
                cameras.append(self._camera(number, settings))
            except BadInput as error:
                if not self.file:
                    raise
                raise BadInput(f"{place_in(self.file, ('camera', number, 'source'))}: {error}") from None
        names = [
            printable(own.name or (camera.source if camera.kind == "live" else own.source))
            for camera, own in zip(cameras, settings, strict=True)
        ]
        # Two sources may differ only in what is hidden with the password.
        distinct = [f"{name} #{n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
        return dict(zip(distinct, zip(cameras, settings, strict=True), strict=True))

    def _slot(self, model: str, load: Load) -> ModelSlot:
        key = hashlib.sha256(os.fsencode(Path(model).absolute())).hexdigest()[:12]
        spare = self.store / _SPARES / key if self.file else None
        return ModelSlot(model, lambda path: load(path, self.config.backend, self.config.precision), spare)

    def _warn_if_quota_is_short(self, posts: Sequence[Post]) -> None:
        timed = [post for post in posts if post.camera.kind == "live" and post.camera.interval_s]
        rows_a_day = sum(_DAYLIGHT_S / post.camera.interval_s * len(post.settings.models) for post in timed)
        if self.file and (days := self.config.quota_mb * 1e6 / _ROW_BYTES / (rows_a_day or 1)) < _SEASON_DAYS:
            log.warning("quota_mb holds about %d days of readings. Raise it, or interval_s.", days)

    @contextmanager
    def monitor(
        self, load: Load = Grader.open, cameras: dict[str, tuple[Camera, CameraConfig]] | None = None
    ) -> Iterator[Monitor]:
        config, cameras = self.config, cameras or self.cameras()
        clock, thermostat = Clock(config.trust_clock), Thermostat(Sensors(), config.hot_c)
        if any(settings.active_hours for _, settings in cameras.values()) and not clock.now().trusted:
            log.warning(
                "Active hours apply once the clock is synchronised. With a battery clock, set trust_clock."
            )
        with closing(Store(self.store, config.quota_mb)) as store:
            models = dict.fromkeys(
                model for _, settings in cameras.values() for model in self._models(settings).values()
            )
            slots = {model: self._slot(model, load) for model in models}
            for _, own in cameras.values():
                tasks = {slots[model].grader.manifest.task for model in self._models(own).values()}
                if (own.limits or own.unit) and "count" not in tasks:
                    raise BadInput("Limits and a unit are for a counter. Set them only for its cameras.")
            posts = [
                Post(
                    name,
                    camera,
                    own,
                    {series: slots[model] for series, model in self._models(own).items()},
                    config,
                    clock,
                    thermostat,
                )
                for name, (camera, own) in cameras.items()
            ]
            for post in (post for post in posts if post.camera.kind == "folder"):
                since = clock.now().wall - timedelta(seconds=_RECALLED_LAPSES * post.lapse_s())
                with suppress(BadInput):  # a full disk may have left no store to read
                    post.recall(stored_readings(self.store, Selection(since, cameras=[post.name])))
            self._warn_if_quota_is_short(posts)
            monitor = Monitor(posts, list(slots.values()), store, clock, thermostat, config.flush_s)
            with services.around(monitor, config.box, config, self.file):
                yield monitor
