"""Text files as people save them."""

import json
from pathlib import Path

from edgepest.core.errors import BadInput

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "gb18030", "cp1252"]
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def text_of(data: bytes, source: Path) -> str:
    import charset_normalizer  # slow to import, and grading does not need it

    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise BadInput(f"{source} is not text in a known encoding. Save it as UTF-8.")
    return str(match)


def read_text(path: Path, most_mb: int) -> str:
    if path.stat().st_size > most_mb * 10**6:
        raise BadInput(f"{path} is over the limit of {most_mb} MB for such a file. Check the path.")
    return text_of(path.read_bytes(), path)


def as_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return _as_json(value) if isinstance(value, (dict, tuple, list)) else value
