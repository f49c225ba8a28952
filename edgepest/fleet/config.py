"""The settings that a box and a hub share. docs/fleet.md and docs/alerts.md explain each key."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from edgepest.core.errors import BadInput
from edgepest.core.secrets import Address
from edgepest.core.settings import Record
from edgepest.runtime.box.config import Name

DEFAULT_PORT = 8080
MQTT_SCHEMES = ("mqtt", "mqtts")


def _as_threshold(value: object) -> object:
    if not ((type(value) is int and value > 0) or (isinstance(value, str) and value)):
        raise ValueError('give a label in quotes, like "severe", or a count of 1 or more')
    return value


Threshold = Annotated[int | str, BeforeValidator(_as_threshold)]


def is_url(url: str, *schemes: str) -> bool:
    try:
        return url.startswith(tuple(f"{scheme}://" for scheme in schemes)) and Address.parse(url).is_valid
    except BadInput:
        return False


def _url(*schemes: str) -> AfterValidator:
    def checked(url: str) -> str:
        if not is_url(url, *schemes):
            starts = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(
                f"write {starts} and a host; in a password / is %2F and ? is %3F; after it @ is %40"
            )
        return url

    return AfterValidator(checked)


class PageConfig(Record):
    host: Name = "127.0.0.1"
    port: Annotated[StrictInt, Field(ge=0, le=65535)] = DEFAULT_PORT


class MqttConfig(Record):
    url: Annotated[str, _url(*MQTT_SCHEMES)]
    password_file: Name | None = None
    password_env: Name | None = None
    ca_file: Name | None = None
    home_assistant: StrictBool = True
    pictures: StrictBool = True


class Rule(Record):
    name: Name
    when: Literal["plant", "share", "silent"]
    at_least: Threshold | None = None
    share: Annotated[float, Field(gt=0, le=1, strict=True)] | None = None
    for_s: Annotated[float, Field(ge=0, le=366 * 86_400, strict=True)] = 600
    webhook: Annotated[str, _url("http", "https")] | None = None
    webhook_file: Name | None = None
    webhook_env: Name | None = None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> "Rule":
        if (self.share is None) == (self.when == "share"):
            raise ValueError('a share, such as 0.1, goes with when = "share" and with nothing else')
        if self.when == "silent" and self.at_least is not None:
            raise ValueError('at_least does not go with when = "silent"')
        if sum(map(bool, (self.webhook, self.webhook_file, self.webhook_env))) > 1:
            raise ValueError("give only one of webhook, webhook_file and webhook_env")
        return self


def _named_apart(rules: list[Rule]) -> list[Rule]:
    names = [rule.name for rule in rules]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two are named '{twice[0]}'")
    return rules


class Links(Record):
    threshold: Threshold | None = None
    page: PageConfig | None = None
    mqtt: MqttConfig | None = None
    alert: Annotated[list[Rule], Field(max_length=100), AfterValidator(_named_apart)] = []


class HubConfig(Links):
    format_version: Literal[1] = 1
    store: Name = "edgepest-hub"
    quota_mb: Annotated[float, Field(ge=1, le=1e9, strict=True)] = 50_000
