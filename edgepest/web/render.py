"""Templates, in which every value is escaped."""

import base64
import math
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

from edgepest.fleet import need

_AGES = ((2 * 86_400, 86_400, "days"), (2 * 3600, 3600, "h"), (120, 60, "min"), (-math.inf, 1, "s"))


def _ago(unix_s: float) -> str:
    age_s = datetime.now().timestamp() - unix_s
    if age_s < -60:
        return "at a time still to come"
    unit_s, name = next((unit_s, name) for least, unit_s, name in _AGES if age_s >= least)
    return f"{max(0, age_s) // unit_s:.0f} {name} ago"


def _tone(level: float | None) -> str:
    """One of four colours for a grade, of which only the lowest is green."""
    return "class" if level is None else f"tone-{math.ceil(3 * level - 1e-9)}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader([Path(__file__).with_name(name) for name in ("templates", "static")]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    ago=_ago,
    tone=_tone,
    percent=lambda share: f"{share:.0%}",
    local=lambda unix_s, form: datetime.fromtimestamp(unix_s).strftime(form),
    inline=lambda jpeg: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}",
    in_words=need.in_words,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
