"""The model folder: the one thing that is handed from stage to stage."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from edgepest.core import disk, familiarity
from edgepest.core.errors import BadInput, DamagedModel
from edgepest.core.familiarity import Familiarity
from edgepest.core.manifest import FORMAT_VERSION, Manifest, StoredFile
from edgepest.core.settings import describe

MANIFEST = "manifest.json"
REPORT, REPORT_FIGURES, SAMPLE_SHEET = "report.html", "report.json", "gan-samples.jpg"
"""For people to read. They are not in the manifest, and may be deleted."""
DEMO = "demo"
DEMO_FOLDER = Path(__file__).parents[1] / "demo_model"


def _checksum(fields: Mapping[str, Any]) -> str:
    content = {key: value for key, value in fields.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _read_manifest(path: Path) -> Manifest:
    if not path.exists():
        raise BadInput(
            f"There is no model folder at {path}. Check the path, or make one with `edgepest train`."
        )
    if not (path / MANIFEST).is_file():
        raise BadInput(f"{path} has no {MANIFEST}. Give the whole folder that `edgepest train` wrote.")
    try:
        fields = json.loads((path / MANIFEST).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise BadInput(f"{path} is in format {fields['format_version']}, from a newer edgepest. Upgrade.")
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        raise DamagedModel(path, f"{MANIFEST} is invalid ({describe(error)})") from None
    except (ValueError, KeyError, TypeError):
        raise DamagedModel(path, f"{MANIFEST} is cut off or is not a manifest") from None
    if manifest.checksum != _checksum(fields):
        raise DamagedModel(path, f"{MANIFEST} was changed after it was written")
    return manifest


@dataclass
class ModelFolder:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, model: str | os.PathLike[str]) -> "ModelFolder":
        """Check each file's size now, and its hash when it is asked for."""
        if not isinstance(model, str | os.PathLike):
            raise BadInput(f"Give the path of a model folder, not {type(model).__name__}.")
        path = Path(model)
        if str(model) == DEMO and not (path / MANIFEST).exists():
            path = DEMO_FOLDER
        manifest = _read_manifest(path)
        for stored in manifest.files.values():
            if stored.omitted:
                continue
            if not (path / stored.name).is_file():
                raise DamagedModel(path, f"{stored.name} is missing")
            if (size := (path / stored.name).stat().st_size) != stored.size_bytes:
                raise DamagedModel(path, f"{stored.name} has {size:,} bytes, not {stored.size_bytes:,}")
        return cls(path, manifest)

    def has(self, role: str) -> bool:
        return role in self.manifest.files and not self.manifest.files[role].omitted

    @property
    def size_bytes(self) -> int:
        return sum(stored.size_bytes for stored in self.manifest.files.values() if not stored.omitted)

    def file(self, role: str) -> Path:
        if not self.has(role):
            raise BadInput(
                f"{self.path} has no {role} file. Use the full folder that `edgepest train` wrote."
            )
        stored = self.manifest.files[role]
        if disk.sha256(self.path / stored.name) != stored.sha256:
            raise DamagedModel(self.path, f"{stored.name} does not match its hash")
        return self.path / stored.name

    @property
    def beside_graphs(self) -> set[str]:
        """The roles that a box needs, whichever graph it runs."""
        return {"reference", familiarity.ROLE} & self.manifest.files.keys()

    def familiarity(self) -> Familiarity | None:
        """The demo and timing models have none."""
        listed = familiarity.ROLE in self.manifest.files
        return Familiarity.load(self.file(familiarity.ROLE)) if listed else None

    def update(self, add: Mapping[str, Path] | None = None, **changes: Any) -> None:
        """Move files in by role and change manifest fields, as one step.

        A file's name holds its hash, so nothing in use is overwritten and replacing the manifest commits.
        """
        before = self.manifest.files
        files = dict(changes.pop("files", before))
        for role, source in (add or {}).items():
            digest = disk.sha256(source)
            name = f"{role}-{digest[:8]}{source.suffix}"
            files[role] = StoredFile(name=name, sha256=digest, size_bytes=source.stat().st_size)
            source.chmod(self.path.stat().st_mode & 0o666)  # safetensors writes for the owner alone
            disk.sync(source)
            source.replace(self.path / name)
        fields = self.manifest.model_copy(update={**changes, "files": files}).model_dump(mode="json")
        fields["checksum"] = _checksum(fields)
        with disk.replacing(self.path / MANIFEST) as scratch:
            scratch.write_text(json.dumps(fields, indent=1) + "\n", encoding="utf-8")
        self.manifest = Manifest.model_validate(fields)
        for name in {old.name for old in before.values()} - {f.name for f in files.values() if not f.omitted}:
            (self.path / name).unlink(missing_ok=True)

    def keep_only(self, roles: Collection[str]) -> None:
        files = self.manifest.files.items()
        self.update(files={role: f.model_copy(update={"omitted": role not in roles}) for role, f in files})

    def copy(
        self,
        out: Path,
        roles: Collection[str],
        overwrite: bool,
        replacements: Mapping[str, Path] | None = None,
    ) -> "ModelFolder":
        """A folder with only the files of `roles`, and copies of `replacements` in place of theirs."""
        with creating(out, self.manifest, overwrite) as folder:
            for role in roles:
                disk.sync(shutil.copyfile(self.file(role), folder.path / self.manifest.files[role].name))
            folder.keep_only(roles)
            for role, source in (replacements or {}).items():
                folder.update(add={role: shutil.copyfile(source, folder.path / source.name)})
        return folder

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Room for files that `update` may move in."""
        with tempfile.TemporaryDirectory(dir=self.path, prefix=".scratch-") as name:
            yield Path(name)


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse a destination where writing a model would destroy something."""
    if path.resolve() == Path.cwd():
        raise BadInput("A model needs a folder of its own, not the current one. Name a new folder.")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    try:
        own = {MANIFEST, REPORT, REPORT_FIGURES, SAMPLE_SHEET}
        own |= {stored.name for stored in _read_manifest(path).files.values()}
    except BadInput:
        raise BadInput(f"{path} exists and is not a sound model folder. Choose another path.") from None
    if not overwrite:
        raise BadInput(f"{path} already holds a model. Choose another path, or pass --overwrite.")
    for entry in path.iterdir():
        if entry.name not in own and not entry.name.startswith((".scratch-", ".DS_Store")):
            raise BadInput(
                f"Replacing {path} would delete {entry.name}, which is no part of a model. Move it."
            )


@contextmanager
def creating(path: Path, manifest: Manifest, overwrite: bool = False) -> Iterator[ModelFolder]:
    """Yield a folder to fill. It appears at `path`, whole, only if the block succeeds."""
    check_free(path, overwrite)
    path = path.resolve()
    staging, old = (path.with_name(f".{path.name}.{suffix}") for suffix in ("new", "old"))
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        folder = ModelFolder(staging, manifest)
        yield folder
        check_free(path, overwrite)
        if path.exists():
            shutil.rmtree(old, ignore_errors=True)
            path.rename(old)
        folder.path = staging.rename(path)
        disk.sync(path.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
