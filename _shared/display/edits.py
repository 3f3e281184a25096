"""Changes to a text, and a way to find them in its decoded form and make them in the form that it has."""

import bisect
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

BACKSLASH_ESCAPE = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u[0-9a-fA-F]{4}|\\[nrtbf/\\\"']"
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Edits that overlap become one, with the text of the first."""
    parts = []
    done = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if edit.start >= done:
            parts += [text[done : edit.start], edit.text]
        done = max(done, edit.end)
    return "".join(parts) + text[done:]


def without_backslashes(escape: str) -> str:
    """What a match of BACKSLASH_ESCAPE stands for."""
    if escape[1] != "u":
        return _CONTROLS.get(escape[1], escape[1])
    try:
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be")
    except ValueError:  # half a surrogate pair
        return "\N{REPLACEMENT CHARACTER}"


class Unescaped:
    """A text with one layer of escapes decoded, each to one character."""

    def __init__(self, original: str, escape: re.Pattern[str], decode: Callable[[str], str]) -> None:
        self._places: list[int] = []  # of the decoded characters
        self._saved = [0]  # how much shorter the text has become, by each of them

        def decoded(match: re.Match[str]) -> str:
            character = decode(match[0])
            if len(character) != 1:
                return match[0]
            self._places.append(match.start() - self._saved[-1])
            self._saved.append(self._saved[-1] + len(match[0]) - 1)
            return character

        self.text = escape.sub(decoded, original)

    def in_original(self, place: int) -> int:
        return place + self._saved[bisect.bisect_left(self._places, place)]
