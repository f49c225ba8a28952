"""The result of one of `doctor`'s checks, and the advice that several checks share."""

import sys
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["ok", "note", "fault"]

PIP = f"{sys.executable} -m pip"
REINSTALL = "Install again with runtime/install-jetson.sh, into a new directory."


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    detail: str
    fix: str | None = None
