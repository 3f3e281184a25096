"""The smallest places at which two plain values differ, without what varies from run to run, and how they are shown."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from _shared.display.masking import name_of_field, named_items
from _shared.display.showing import Display, Wording
from _shared.display.text import escape
from _shared.display.wording import Line, Text

from .changed_lines import aligned

VARIES = "<varies>"
# A time, a number or an id is one token, but for a prefix such as ORD- or cus_.
_TOKEN = re.compile(rf"{VARIES}|[^\W\d_]+[-_:]|\w(?:[\w.:+-]*\w)?|\W")
ABSENT: Final = "(nothing)"
UNTOUCHED: Final = "(left as it was)"
_SHORT = 100  # characters of a text that is shown whole
_AROUND = 50  # characters that are shown on each side of a change in a longer one
_Item = tuple[str | None, Any]  # of a list, with the name that it stands under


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


class Change(NamedTuple):
    path: tuple[str, ...]
    before: Any
    after: Any


class Edit(NamedTuple):
    """One pair of lines of a diff."""

    place: str
    before: Line
    after: Line


def changes_in(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[Change]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            name = str(name_of_field(after if key in after else before, key))
            yield from changes_in(before.get(key, ABSENT), after.get(key, ABSENT), (*path, name))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _changed_items(before, after, path)
    else:
        yield Change(path, before, after)


def edits_of(change: Change) -> Iterator[Edit]:
    place = ".".join(change.path)
    if not _is_of_long_texts(change):
        yield Edit(place, _Value(change.path, change.before), _Value(change.path, change.after))
        return
    for old, new in _spans(change.before, change.after):
        yield Edit(place, _Span(change.path, change.before, old), _Span(change.path, change.after, new))


def gist_of(change: Change) -> str:
    """The same for one edit to a prompt, whatever the rest of it holds in each thread."""
    if isinstance(change.before, str) and isinstance(change.after, str):
        return repr(
            [change.path, *(piece for piece in pieces(change.before, change.after) if piece.left != piece.right)]
        )
    return repr(change)


def _is_of_long_texts(change: Change) -> bool:
    texts = [
        text for text in (change.before, change.after) if isinstance(text, str) and text not in (ABSENT, UNTOUCHED)
    ]
    return len(texts) == 2 and max(map(len, texts)) > _SHORT


def _changed_items(before: list[Any], after: list[Any], path: tuple[str, ...]) -> Iterator[Change]:
    old = list(named_items(before))
    new = list(named_items(after))
    matcher = difflib.SequenceMatcher(None, list(map(repr, before)), list(map(repr, after)), autojunk=False)
    for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        if tag == "equal":
            continue
        for name, left, right in _paired(old[old_from:old_to], new[new_from:new_to]):
            yield from changes_in(left, right, (*path, name) if name else path)


def _paired(gone: list[_Item], come: list[_Item]) -> Iterator[tuple[str | None, Any, Any]]:
    """Where their numbers differ, an item goes with the first of its kind, as a system prompt with a system prompt."""
    is_one_for_one = len(gone) == len(come)
    for name, left in gone:
        alike = (at for at, (_, right) in enumerate(come) if is_one_for_one or _kind_of(right) == _kind_of(left))
        at = next(alike, None)
        other_name, right = (None, ABSENT) if at is None else come.pop(at)
        yield name or other_name, left, right
    yield from ((name, ABSENT, right) for name, right in come)


def _kind_of(item: Any) -> object:
    return next(iter(item), None) if isinstance(item, dict) else type(item)


def _spans(before: str, after: str) -> list[tuple[range, range]]:
    """Of each change in both texts. Changes that lie close together are one."""
    spans: list[tuple[range, range]] = []
    old_at = new_at = 0
    for left, right in pieces(before, after):
        old = range(old_at, old_at + len(left))
        new = range(new_at, new_at + len(right))
        old_at, new_at = old.stop, new.stop
        if left == right:
            continue
        if spans and old.start - spans[-1][0].stop <= 2 * _AROUND:
            earlier_old, earlier_new = spans.pop()
            old = range(earlier_old.start, old.stop)
            new = range(earlier_new.start, new.stop)
        spans.append((old, new))
    return spans


@dataclass(frozen=True, eq=False)
class _Value(Wording):
    path: tuple[str, ...]
    value: Any

    def worded(self, display: Display) -> str:
        if self.value in (ABSENT, UNTOUCHED):
            return str(self.value)
        return _mask_by_path(self.path, self.value, display) or Text("{!r}", self.value).worded(display)


@dataclass(frozen=True, eq=False)
class _Span(Wording):
    path: tuple[str, ...]
    text: str
    span: range

    def worded(self, display: Display) -> str:
        start = max(0, self.span.start - _AROUND)
        end = min(self.span.stop + _AROUND, start + display.width)
        left_out = self.span.stop - end
        rest = f"… (+{left_out:,} chars)" if left_out > 0 else "…" * (end < len(self.text))
        shown = "…" * (start > 0) + escape(display.part(self.text, start, end)) + rest
        return _mask_by_path(self.path, self.text, display) or shown


def _mask_by_path(path: tuple[str, ...], value: Any, display: Display) -> str | None:
    """A key such as `credentials` hides all that is below it."""
    for key in reversed(path):
        if (shown := display.preview(value, name=key)) != display.preview(value):
            return shown
        value = {key: value}
    return None
