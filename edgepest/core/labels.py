"""What label names mean: which is the healthy one, and whether they form a scale."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from edgepest.core.errors import BadInput
from edgepest.core.listing import natural_key
from edgepest.core.reading import Task

_SCALE = (
    {"healthy", "health", "none", "clean", "normal", "uninfested", "absent", "negative", "健康", "无"},
    {"trace", "very low", "very mild", "very light", "very slight"},
    {"mild", "light", "low", "slight", "minor", "few", "轻度", "轻"},
    {"moderate", "medium", "mid", "middle", "中度", "中"},
    {"severe", "heavy", "high", "serious", "major", "many", "重度", "严重", "重"},
    {"very severe", "very heavy", "very high", "extreme", "critical"},
)
_FILLER = re.compile(r"\b(infestation|infested|damage|severity|grade|level|leaf|leaves|aphids?)\b|级")
_STEP = re.compile(r"(?i)(grade|level|severity|stage)[\W_]*\w{1,3}|[gls]\d|[ivx]{1,3}|.级")
_MOST_NUMBERED_GRADES = 10


def _words(label: str) -> str:
    return " ".join(_FILLER.sub(" ", re.sub(r"[\W\d_]+", " ", label.casefold())).split())


def _rank(label: str) -> int | None:
    words = _words(label)
    if words in {"no", "not", "non"}:  # "no aphids", "not infested"
        return 0
    return next((rank for rank, names in enumerate(_SCALE) if words in names), None)


def _amount(label: str) -> tuple[float, int] | None:
    """Where a label such as `2`, `0.5`, `<5`, `5-20%` or `21+` lies, if it is only numbers."""
    number = re.search(r"(^-)?\d+([.,]\d+)?", label)
    if not number or _words(label):
        return None
    side = -1 if re.search(r"[<≤]\W*\d", label[: number.end()]) else bool(re.search(r"[>≥+]", label))
    return float(number[0].replace(",", ".")), side


def healthy_index(labels: Sequence[str]) -> int | None:
    return next((index for index, label in enumerate(labels) if _rank(label) == 0), None)


def starts_healthy(grades: Sequence[str]) -> bool:
    """Whether the lowest grade means no pest at all."""
    return _rank(grades[0]) == 0 or _amount(grades[0]) == (0, 0)


def are_grade_words(labels: Collection[str]) -> bool:
    return all(_rank(label) is not None for label in labels)


def grade_order(labels: Collection[str]) -> list[str] | None:
    """The labels from least to most infested, or None if they are unordered classes."""
    names = sorted(labels, key=natural_key)
    ranks = {name: rank for name in names if (rank := _rank(name)) is not None}
    if len(set(ranks.values())) == len(names):
        return sorted(names, key=ranks.__getitem__)
    if len(names) == 2 and list(ranks.values()) == [0]:  # healthy, and whatever the pest is called
        return sorted(names, key=lambda name: name not in ranks)
    amounts = {name: amount for name in names if (amount := _amount(name))}
    amounts |= {name: (-1.0, 0) for name in names if ranks.get(name) == 0 and name not in amounts}
    numbered = len(amounts) == len(names) <= _MOST_NUMBERED_GRADES
    if numbered and len(set(amounts.values())) == len(names):
        return sorted(names, key=amounts.__getitem__)
    if numbered or any(ranks.values()) or sum(bool(_STEP.fullmatch(name)) for name in names) > 1:
        raise BadInput(
            f"The order of the labels {', '.join(names)} is unclear. List them from least to most infested "
            "with --grades A,B,C, or pass --classes if they have no order."
        )
    return None


def choose_labels(
    found: Collection[str], grades: Sequence[str] | None, classes: bool, known: Sequence[str] | None = None
) -> tuple[Task, list[str]]:
    """Whether the labels are grades, and their order: as declared, as `known`, or as recognised."""
    names = sorted(found, key=lambda name: (natural_key(name), name))
    if len(names) < 2:
        raise BadInput(f"Every photo is labelled '{names[0]}'. Give photos with at least two labels.")
    if grades:
        spelling = {folded(name): name for name in names}
        if sorted(map(folded, grades)) != sorted(spelling):
            raise BadInput(f"--grades must list each of these labels once: {', '.join(names)}.")
        return "grades", [spelling[folded(grade)] for grade in grades]
    order = None if classes else sorted(names, key=known.index) if known else grade_order(names)
    return ("grades", order) if order else ("classes", names)


def folded(label: str) -> str:
    """What is the same for `Rice_Bug` and `rice bug`."""
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", unicodedata.normalize("NFKC", label).casefold())
