"""Which photos are related: copies of each other, or in one declared group."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from edgepest.data.survey import Surveyed


def connected(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` things, the first of those that the pairs connect it with."""
    parent = list(range(count))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for pair in pairs:
        low, high = sorted(map(root, pair))
        parent[high] = low
    return [root(index) for index in range(count)]


def same_group(groups: Iterable[str | None]) -> Iterator[tuple[int, int]]:
    first: dict[str, int] = {}
    return ((first.setdefault(group, index), index) for index, group in enumerate(groups) if group)


def families(items: Sequence[Surveyed], copies: Iterable[tuple[int, int]]) -> list[int]:
    """A number for each photo, which its relatives share."""
    return connected(len(items), chain(copies, same_group(item.photo.group for item in items)))


def members(family: Sequence[int]) -> list[list[int]]:
    """The indices in each family."""
    found = defaultdict(list)
    for index, number in enumerate(family):
        found[number].append(index)
    return list(found.values())
