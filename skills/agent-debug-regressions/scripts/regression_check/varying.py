"""What differs between two runs of the same code, such as a generated id, is taken out of a comparison."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .changed_lines import aligned

VARIES = "<varies>"
# A time, a number or an id is one token, but for a prefix such as ORD- or cus_.
_TOKEN = re.compile(rf"{VARIES}|[^\W\d_]+[-_:]|\w(?:[\w.:+-]*\w)?|\W")


class Piece(NamedTuple):
    """A stretch of one text, and what stands in its place in another."""

    left: str
    right: str


def steady(first: Any, second: Any) -> Any:
    """What two runs agree on, with VARIES for the rest."""
    if first == second:
        return first
    if isinstance(first, str) and isinstance(second, str):
        return "".join(piece.left if piece.left == piece.right else VARIES for piece in pieces(first, second))
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return list(map(steady, first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        common = {key: steady(value, second[key]) for key, value in first.items() if key in second}
        return common if first.keys() == second.keys() else {**common, VARIES: VARIES}
    return VARIES


def levelled(before: Any, after: Any) -> Any:
    """`after`, made the same as `before` wherever either varies. So it differs only where both are steady."""
    if before == after or VARIES in (before, after):
        return before
    if isinstance(before, str) and isinstance(after, str) and (VARIES in before or VARIES in after):
        return "".join(left if VARIES in left + right else right for left, right in pieces(before, after))
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return list(map(levelled, before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        common = {key: levelled(before[key], value) for key, value in after.items() if key in before}
        return {**before, **common} if VARIES in before or VARIES in after else {**after, **common}
    return after


def varying_places(agreed: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Of what `steady` gave."""
    if isinstance(agreed, dict):
        for key, value in agreed.items():
            yield from varying_places(value, path if key == VARIES else (*path, key))
    elif isinstance(agreed, list):
        for item in agreed:
            yield from varying_places(item, path)
    elif isinstance(agreed, str) and VARIES in agreed:
        yield path


def pieces(left: str, right: str) -> Iterator[Piece]:
    """Both texts from start to end, cut where they begin or cease to agree."""
    old = _TOKEN.findall(left)
    new = _TOKEN.findall(right)
    for _, in_old, in_new in aligned(old, new):
        yield Piece("".join(old[in_old]), "".join(new[in_new]))
