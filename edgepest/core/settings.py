"""Settings files that people edit."""

import bisect
import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import tomli
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from edgepest.core.errors import BadInput
from edgepest.core.text import read_text

_MOST_MB = 1
Keys = Sequence[str | int]


class Record(BaseModel):
    """Anything read from a file. A misspelt key is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


R = TypeVar("R", bound=Record)


def describe(error: ValidationError) -> str:
    """The first fault. Its value is left out, because it may hold a password."""
    fault = _first(error)
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
    reason = (
        "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
    )
    return f"{key}: {reason}" if key else reason


def _first(error: ValidationError) -> ErrorDetails:
    """A misspelt key also makes the right one missing, and is the one to show."""
    return min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")


def _depth(content: Any, keys: Keys) -> int:
    """How many of the keys lead somewhere."""
    for depth, key in enumerate(keys):
        try:
            content = content[key]
        except (LookupError, TypeError):
            return depth
    return len(keys)


def place_in(path: Path, keys: Keys) -> str:
    """The file and the line of a setting, or of the table that lacks it.

    A parser keeps no positions, so this looks for the shortest beginning of the file that has the setting.
    """
    lines = read_text(path, _MOST_MB).split("\n")

    def depth_by(count: int) -> int:
        for end in range(count, len(lines) + 1):  # a value may run over several lines
            with suppress(tomli.TOMLDecodeError):
                return _depth(tomli.loads("\n".join(lines[:end]) + "\n"), keys)
        return 0

    line = bisect.bisect_left(range(len(lines)), depth_by(len(lines)), key=depth_by)
    return f"{path}, line {line}" if line else str(path)


def _advice(error: ValidationError, kind: type[Record]) -> str:
    fault, schema = _first(error), kind.model_json_schema()
    if fault["type"] == "list_type" and isinstance(fault["input"], dict):
        return f"Write its heading as [[{fault['loc'][-1]}]]."
    if fault["type"] != "extra_forbidden":
        return "Correct it."
    table, key = schema, str(fault["loc"][-1])
    if len(fault["loc"]) > 1 and (
        named := re.search(r"#/\$defs/(\w+)", str(schema["properties"][fault["loc"][0]]))
    ):
        table = schema["$defs"][named[1]]
    known = list(table["properties"])
    if key in schema["properties"]:
        return f"Move it above the first table. This one's keys are {', '.join(known)}."
    close = difflib.get_close_matches(key.lower(), known, 1)
    return f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."


def read_toml(path: Path, kind: type[R]) -> R:
    try:
        return kind.model_validate(tomli.loads(read_text(path, _MOST_MB)))
    except tomli.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}. Correct that line.") from None
    except ValidationError as error:
        where = place_in(path, _first(error)["loc"])
        raise BadInput(f"{where}: {describe(error)}. {_advice(error, kind)}") from None
