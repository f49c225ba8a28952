from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import login_options, options
from edgepest.cli.output import write_json, write_line
from edgepest.core.errors import BadInput
from edgepest.core.secrets import lacks_password


def doctor(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]...", help="Cameras to take one frame from.")
    ] = None,
    store: Annotated[Path, typer.Option(metavar="DIR", help="Where readings will go.")] = Path(),
    password_file: login_options.PasswordFile = None,
    password_env: login_options.PasswordEnv = None,
    ca_file: login_options.CaFile = None,
    json: options.Json = False,
) -> None:
    """Check this machine's JetPack, CUDA, TensorRT, libraries, cameras, clock and disk."""
    from edgepest.runtime.doctor import examine
    from edgepest.runtime.sensors import Sensors
    from edgepest.workflows.referred import read_password

    password = read_password(None, str(password_file) if password_file else None, password_env)
    if password is not None and not any(map(lacks_password, sources or [])):
        raise BadInput("No source takes a password. It is for a URL like rtsp://USER@HOST/PATH.")
    faulty = False
    for finding in examine(Sensors(), store, sources or [], password, ca_file):
        faulty |= finding.verdict == "fault"
        if json:
            write_json(asdict(finding))
            continue
        write_line(f"{finding.verdict.replace('fault', 'FAULT'):6}{finding.check}: {finding.detail}")
        if finding.fix:
            write_line(f"{'':8}{finding.fix}")
    if faulty:
        raise typer.Exit(1)
