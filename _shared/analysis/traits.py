"""What some runs or calls have in common, and the others do not."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..display import Display
from ..display.text import listed

_MOST_VALUES = 1000  # of a key; one with more is an id
_MOST_SHARED = 3
_FEWEST = 3
_CHANCE = 0.001
_LONGEST = 100


class Traits:
    """Counts the plain values of mappings, such as the runs' metadata or one tool's arguments."""

    def __init__(self) -> None:
        self.total = 0
        self.counts: dict[str, Counter[Any]] = defaultdict(Counter)

    def add(self, fields: Any) -> None:
        self.total += 1
        for key, value in fields.items() if isinstance(fields, dict) else ():
            if len(counts := self.counts[key]) < _MOST_VALUES and _is_plain(value):
                counts[value] += 1

    def in_common(self, some: Sequence[Any], independent: int) -> dict[str, list[Any]]:
        """The few values that all of these have for a key, where chance does not explain it.

        `independent` is how many of them count as separate draws: one thread may repeat itself.
        """
        if independent < _FEWEST or not all(isinstance(fields, dict) for fields in some):
            return {}
        common = {}
        for key in some[0]:
            values = [fields.get(key) for fields in some]
            if not all(map(_is_plain, values)) or len(counts := self.counts[key]) >= _MOST_VALUES:
                continue
            shared = list(dict.fromkeys(values))
            share = sum(counts[value] for value in shared) / self.total
            if len(shared) <= _MOST_SHARED and share ** (independent - len(shared)) < _CHANCE:
                common[key] = shared
        return common


def in_words(common: Mapping[str, Sequence[Any]], display: Display) -> str:
    def spelled(key: str) -> str:
        return " or ".join(display.preview(value, 60, key) for value in common[key])

    return listed([f"{display.text(str(key), 40)}={spelled(key)}" for key in common], 250)


def _is_plain(value: Any) -> bool:
    return len(value) <= _LONGEST if isinstance(value, str) else isinstance(value, int | float)
