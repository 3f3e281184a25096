"""Finding a text in an event, in any letter case."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..display.showing import Display
from ..display.values import as_text, find_within
from ..files.json_stream import parsed
from .records import TOOL, Event
from .selection import fold
from .threads import Thread

_AROUND = 5000  # characters on each side of a match: of a longer value no more is masked
_WORD = re.compile(r"[a-z0-9_@]+")
# What an event's text may hold though no stored string does: numbers are binary, and these are spelled by us.
_NOT_STORED = "true false null infinity nan attachments undecodable invalidupdateerror"
_FOLD_TO_ASCII = {"s": "ßẞ", "i": "İ", "k": "\N{KELVIN SIGN}"}


class Part(NamedTuple):
    """Of an event."""

    name: str
    value: Any


class Finder:
    def __init__(self, text: str) -> None:
        self.wanted = fold(text)

    def in_event(self, event: Event) -> Part | None:
        """The first part that holds it."""
        for name, value in parts_of(event):
            if value is not None and self.holds(value):
                return Part(name, value)
        return None

    def in_thread(self, thread: Thread) -> bool:
        return any(map(self.holds, _values_in(thread)))

    def may_be_among(self, words: str) -> bool:
        """False only if a thread with these `words_of` lacks the text."""
        return all(piece in words for piece in self.wanted.split())

    def holds(self, value: Any) -> bool:
        return any(self.wanted in fold(text) for text in _spellings(value))

    def context(self, value: Any, display: Display, width: int) -> str:
        """The match with what is around it, masked and escaped."""
        for masked in _spellings(self._masked(value, display)):
            if (place := self._place(masked)) is not None:
                first = max(0, place - width // 3)
                last = first + width + len(self.wanted)
                return f"{'…' if first else ''}{masked[first:last]!r}{'…' if last < len(masked) else ''}"
        return "(in a masked value)"

    def _masked(self, value: Any, display: Display) -> Any:
        text = as_text(value)
        if len(text) > 2 * _AROUND and (place := self._place(text)) is not None:
            return display.part(text, max(0, place - _AROUND), place + len(self.wanted) + _AROUND)
        return display.data(value)

    def _place(self, text: str) -> int | None:
        place = fold(text).find(self.wanted)
        if place < 0:
            return None
        return place - (len(fold(text[:place])) - place)  # folding makes ß two letters


def stored_words(text: str) -> list[str]:
    """The longest words of a text, which its record must hold too. Whatever joins them may be spelled otherwise."""
    words = [word for word in _WORD.findall(fold(text)) if re.search("[g-z]", word) and word not in _NOT_STORED]
    return sorted((word for word in words if len(word) > 2 and not word[0].isdigit()), key=len, reverse=True)[:3]


def other_letters(words: list[str]) -> list[str]:
    """Those beyond ASCII that match a letter of the words: as they are, and as JSON escapes them."""
    characters = "".join(others for letter, others in _FOLD_TO_ASCII.items() if letter in "".join(words))
    return [spelling for character in characters for spelling in (character, json.dumps(character)[1:-1])]


def parts_of(event: Event) -> Iterator[tuple[str, Any]]:
    yield "text", event.text
    if event.kind == TOOL:
        yield "arguments", event.arguments
        yield "result", event.result
        yield "name", event.name
    yield "writes", event.writes


def words_of(thread: Thread) -> str:
    """Each piece between spaces, once, of all that a `Finder` looks at."""
    texts = {text for value in _values_in(thread) for text in _spellings(value)}
    return " ".join(sorted({word for text in texts for word in fold(text).split()}))


def _values_in(thread: Thread) -> Iterator[Any]:
    yield from (value for event in thread.events for _, value in parts_of(event) if value is not None)
    yield thread.id
    yield from {id(event.metadata): event.metadata for event in thread.events}.values()  # a run's events share theirs


def _spellings(value: Any) -> Iterator[str]:
    """As it is, and where JSON has escaped a quote, a line break or a letter, as that reads."""
    yield (text := as_text(value))
    if "\\" in text:
        for inner in find_within(parsed(value), str):
            if inner is not value:
                yield from _spellings(inner)
