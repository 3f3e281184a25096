"""Masking the secrets inside a text, and finding the name that an item of a list or a record stands under."""

import bisect
import functools
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .edits import BACKSLASH_ESCAPE, Edit, Unescaped, edited, without_backslashes
from .secret_names import NAME_FIELDS, VALUE_FIELDS, is_secret, is_secret_name
from .secret_namings import by_name, names_in
from .secret_shapes import MASK, by_shape

__all__ = ["MASK", "mask_from_now_on", "mask_part", "mask_text", "name_of_field", "named_items"]

# An apostrophe opens no string, and a quote inside a word closes none.
_STRING = re.compile(
    r"""(?<![\w\\])[bfru]?(?:"((?:[^"\\\n]++|\\.)*+)(?:"|\\?\Z)|'((?:[^'\\\n]++|\\.)*+)(?:'|\\?\Z))"""
    r"(?![^\s,:;.)\]}>+|&/])"
)
_ESCAPE = re.compile(BACKSLASH_ESCAPE)
# What a tool puts before a file's lines: numbers, grep's or Compose's names, a log's time, or a mark of quotation.
_MARGIN = re.compile(
    r"\n(?: *\d+(?:\t|→|: ?)|[\w./-]+?[-:]\d+[-:]|[\w.-]+[-_]\d+ +\| |"
    r"\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]? (?:\[?(?:DEBUG|INFO|WARN|WARNING|ERROR)\]?:? )?|[>#]+ ?)"
)
_DIFF_MARGIN = re.compile(r"\n[-+ ]")
_DEEPEST_STRING = 8
_LOOK_BEHIND = 20_000  # characters: a private key fits
_LOOK_AHEAD = 2000
_SHORT = 40  # characters
_NAMES_KEPT = 5
_AROUND_A_NAME = 500
_LOGIN_FLAGS = ("-u", "--user", "-U", "--proxy-user")
_SHORTEST_KNOWN = 12  # characters; a shorter value may be a word, such as `postgres`

_known: set[str] = set()


def mask_from_now_on(environment: Mapping[str, str]) -> None:
    """Code that is replayed has today's secrets, and may put one into a text with no name beside it."""
    long = {name: value for name, value in environment.items() if len(value) >= _SHORTEST_KNOWN}
    _known.update(value for name, value in long.items() if is_secret(name, value))
    _masks_of_short.cache_clear()


def mask_text(text: str) -> str:
    masks = _masks_of_short(text) if len(text) <= _SHORT else _masks(text)
    return edited(text, masks) if masks else text[:]  # a plain text, even of an enum


def mask_part(text: str, start: int, end: int) -> str:
    """`text[start:end]`. What follows it is not read, and what stands far before it is only searched for names.

    A secret that a cut runs through is known by what is around the part, and a table's column by its heading.
    """
    first = max(0, start - _LOOK_BEHIND)
    headings = deque(names_in(text[_LOOK_AHEAD:first]), _NAMES_KEPT)
    around = (name.text[max(0, name.start - _AROUND_A_NAME) : name.end + _AROUND_A_NAME] for name in headings)
    before = text[: min(first, _LOOK_AHEAD)] + "".join(around) + text[first:start]
    part = text[start:end]
    masks = _masks(before + part + text[end : end + _LOOK_AHEAD])
    inside = (mask for mask in masks if mask.end > len(before) and mask.start < len(before) + len(part))
    return edited(part, (Edit(max(0, mask.start - len(before)), mask.end - len(before), mask.text) for mask in inside))


def named_items(items: Sequence[Any]) -> Iterator[tuple[str | None, Any]]:
    """Each item of a list with the name that it stands under: the flag before it, or the first of a pair."""
    before = None
    for item in items:
        name = before.decode("latin-1") if isinstance(before, bytes) else before
        if not isinstance(name, str) or not isinstance(item, str | bytes) or len(name) > 64:
            yield None, item
        elif name in _LOGIN_FLAGS and isinstance(item, str) and ":" in item and "curl" in str(items[0]):
            yield "password", item
        elif name.startswith("-") and "=" not in name:
            yield None if item[:1] == "-" else name, item
        else:  # a list of two names, such as ["password", "email"], is no pair
            is_pair = len(items) == 2 and not (isinstance(item, str) and re.fullmatch("[a-z_]{1,24}", item))
            yield name if is_pair and re.fullmatch(r"[\w-]+", name) else None, item
        before = item


def name_of_field(fields: Mapping[Any, Any], key: Any) -> Any:
    """In {"name": "API_KEY", "value": ...}, the value stands under that name. Its type may name a secret too."""
    if not isinstance(key, str) or key.lower() not in VALUE_FIELDS:
        return key
    kinds = (kind for field, kind in fields.items() if str(field).lower() == "type" and isinstance(kind, str))
    names = (name for field, name in fields.items() if str(field).lower() in NAME_FIELDS)
    return next(filter(is_secret_name, kinds), None) or next(names, key)


def _masks(text: str, depth: int = 0) -> list[Edit]:
    """A string in quotes is decoded and read as a text of its own, so a value ends with its line or with the string."""
    if len(text) < 12 and not {":", "=", "-"} & set(text):  # too short for a key of any known shape
        return []
    shapes = list(by_shape(text))
    names = list(names_in(text))
    if not (shapes or names or _known or "\\" in text or "\n" in text):
        return []
    may_hide_one = bool(shapes or names or "\\" in text) and depth < _DEEPEST_STRING
    strings = [string.span(string.lastindex or 0) for string in _STRING.finditer(text)] if may_hide_one else []
    to_read = {(start, end) for start, end in strings if text.find("\\", start, end) >= 0}

    own_names = []
    for name in names:  # one that ends its string is a key, and its value comes after the string
        if string := _string_around(strings, name.start, name.end):
            to_read.add(string)
        else:
            own_names.append(name)
    masks = list(by_name(text, own_names))
    masks += [Edit(*found.span(), MASK) for secret in _known for found in re.finditer(re.escape(secret), text)]
    if "\n" in text and depth < _DEEPEST_STRING:
        masks += _masks_behind_margins(text, depth)
    for shape in shapes:
        if string := _string_around(strings, *sorted((shape.evidence, shape.start))):
            to_read.add(string)
        else:
            masks.append(Edit(shape.start, shape.end, MASK))
    return masks + [mask for start, end in to_read for mask in _masks_in_string(text, start, end, depth)]


_masks_of_short = functools.lru_cache(maxsize=4096)(_masks)  # names and keys come again and again


def _string_around(strings: Sequence[tuple[int, int]], first: int, last: int) -> tuple[int, int] | None:
    index = bisect.bisect_right(strings, first, key=lambda string: string[0]) - 1
    return strings[index] if index >= 0 and last < strings[index][1] else None


def _masks_behind_margins(text: str, depth: int) -> Iterator[Edit]:
    """Without them a block, a list or a table shows by its layout."""
    lines = f"\n{text}"
    margin = _DIFF_MARGIN if "\n+" in lines else _MARGIN
    if margin.search(lines):
        inside = Unescaped(lines, margin, lambda found: "\n")
        for mask in _masks(inside.text[1:], depth + 1):
            yield Edit(inside.in_original(mask.start + 1) - 1, inside.in_original(mask.end + 1) - 1, mask.text)


def _masks_in_string(text: str, start: int, end: int, depth: int) -> Iterator[Edit]:
    inside = Unescaped(text[start:end], _ESCAPE, without_backslashes)
    quote = text[start - 1]
    for mask in _masks(inside.text, depth + 1):
        escaped = mask.text.replace("\\", "\\\\").replace(quote, f"\\{quote}")
        yield Edit(start + inside.in_original(mask.start), start + inside.in_original(mask.end), escaped)
