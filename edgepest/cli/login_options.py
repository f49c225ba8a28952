"""Options that keep a password off the command line, where other users and the shell's history see it."""

from pathlib import Path
from typing import Annotated

import typer

PasswordFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Holds the password for each URL like SCHEME://USER@HOST.")
]
PasswordEnv = Annotated[
    str | None, typer.Option(metavar="NAME", help="The environment variable that holds that password.")
]
CaFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Certificates to trust for TLS, such as a camera's own.")
]


def to_login_settings(
    password_file: Path | None, password_env: str | None, ca_file: Path | None
) -> dict[str, str | None]:
    """Return the config keys that the options replace. A config's paths start from its own directory."""
    settings: dict[str, str | None] = {}
    if password_file or password_env:
        settings["password_file"] = str(password_file.absolute()) if password_file else None
        settings["password_env"] = password_env
    if ca_file:
        settings["ca_file"] = str(ca_file.absolute())
    return settings
