"""What a config refers to: paths, passwords and the broker."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from edgepest.core.errors import BadInput
from edgepest.core.secrets import Address
from edgepest.core.text import read_text
from edgepest.fleet.config import MQTT_SCHEMES, MqttConfig, Rule, is_url

if TYPE_CHECKING:
    from edgepest.fleet.link import Broker


def beside(file: Path | None, name: str) -> Path:
    """From a config's own folder, wherever the command starts."""
    return (file.parent if file else Path()) / os.path.expanduser(name)  # noqa: PTH111


def _read_secret(
    config_file: Path | None, key: str, file_name: str | None, variable: str | None
) -> str | None:
    """Read the values of `{key}_file` and `{key}_env`. No message shows them: they may be the secret."""
    if file_name and variable:
        raise BadInput(f"Give {key}_file or {key}_env, not both.")
    if variable:
        if variable not in os.environ:
            raise BadInput(f"The variable that {key}_env names is not set. Set it for the command.")
        return os.environ[variable]
    if not file_name:
        return None
    if not beside(config_file, file_name).is_file():
        raise BadInput(f"The file that {key}_file names does not exist. Write the {key} in it.")
    # Blank lines after the secret are dropped. Spaces on its own line may be part of it.
    return re.split(r"[\r\n]\s*\Z", read_text(beside(config_file, file_name), 1))[0]


def read_password(
    config_file: Path | None, password_file: str | None, password_env: str | None
) -> str | None:
    return _read_secret(config_file, "password", password_file, password_env)


def resolve_webhook(config_file: Path | None, rule: Rule) -> Rule:
    """Return `rule` with the URL from its `webhook_file` or `webhook_env` as `webhook`."""
    url = _read_secret(config_file, "webhook", rule.webhook_file, rule.webhook_env)
    if url is None:
        return rule
    if not is_url(url.strip(), "http", "https"):
        raise BadInput(
            f"The webhook of the alert '{rule.name}' is not an http:// or https:// URL. Correct it."
        )
    return rule.model_copy(update={"webhook": url.strip()})


def broker_from(file: Path | None, settings: MqttConfig) -> "Broker":
    from edgepest.fleet.link import Broker

    if not is_url(settings.url, *MQTT_SCHEMES):  # it is not shown, since it may hold a password
        raise BadInput("That is not a broker's URL. Write it like mqtts://host:8883.")
    address = Address.parse(settings.url, read_password(file, settings.password_file, settings.password_env))
    return Broker(address, beside(file, settings.ca_file) if settings.ca_file else None)
