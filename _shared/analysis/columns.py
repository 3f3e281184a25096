"""Many numbers in little memory. As an object in a list, a number takes four times what it does in an array."""

import heapq
import itertools
from array import array
from collections.abc import Iterable, Sequence

_SORTED_AT_ONCE = 100_000


def in_order(numbers: Iterable[float]) -> Sequence[float]:
    rest = iter(numbers)
    runs = []
    while run := sorted(itertools.islice(rest, _SORTED_AT_ONCE)):
        runs.append(array("d", run))
    return runs[0] if len(runs) == 1 else array("d", heapq.merge(*runs))


def median_of(ordered: Sequence[float]) -> float:
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2
