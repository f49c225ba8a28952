"""How long jobs report without printing."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[str, float], None]
"""Called with what is being done and the share of it that is finished."""


def silent(task: str, share: float) -> None:
    """Report to nobody."""


def tracked(items: Iterable[T], total: int, task: str, progress: Progress) -> Iterator[T]:
    progress(task, 0.0)
    for done, item in enumerate(items, 1):
        yield item
        progress(task, done / total)
