"""Lines whose values stay as they are stored until the renderer masks, escapes and cuts them."""

import re
import string
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias

from .. import times
from .showing import Display, Wording
from .text import VALUE_WIDTH, cut, escape

Line: TypeAlias = str | Wording  # a plain string is taken for stored text, so it is masked too

_ID_WIDTH = 200
_COMMAND_WIDTH = 1000
_PADDING_AND_WIDTH = re.compile(r"([^.]*)(?:\.(\d+))?")


class Text(Wording):
    """As `str.format`, with a template of ours: `Text("{:.80} gave {!r:.200} x{:,}", tool, result, count)`.

    A precision is where the value is cut; without one it is cut at 400, or sooner if the report is full.
    `!r` shows a string as a literal, as is done for any other stored value. A time is shown as a timestamp.
    """

    def __init__(self, template: str, *values: Any) -> None:
        self.template = template
        self.values = values

    def worded(self, display: Display) -> str:
        values = iter(self.values)
        pieces = []
        for literal, name, spec, conversion in string.Formatter().parse(self.template):
            pieces.append(literal)
            if name is not None:
                pieces.append(_formatted(next(values), spec or "", display, as_literal=conversion == "r"))
        return "".join(pieces)


@dataclass(frozen=True, eq=False)
class Pair(Wording):
    """A stored key and its value. A key such as `api_key` hides the whole value."""

    key: Any
    value: Any
    width: int | None = None
    separator: str = "="

    def worded(self, display: Display) -> str:
        return f"{display.text(str(self.key), 80)}{self.separator}{display.preview(self.value, self.width, self.key)}"


@dataclass(frozen=True, eq=False)
class Id(Wording):
    """In quotes, and not masked: an id such as `auth:42` could not be used otherwise."""

    text: str

    def worded(self, display: Display) -> str:
        return cut(repr(self.text), _ID_WIDTH)


@dataclass(frozen=True, eq=False)
class MaskedId(Wording):
    """For a line that may leave the machine, as a finding's summary does in an alert."""

    text: str

    def worded(self, display: Display) -> str:
        return display.preview(self.text, _ID_WIDTH)


@dataclass(frozen=True, eq=False)
class Verbatim(Wording):
    """Not masked: an id without quotes, or a command of ours to paste."""

    text: str

    def worded(self, display: Display) -> str:
        return cut(escape(self.text), _COMMAND_WIDTH)


@dataclass(frozen=True, eq=False)
class Excerpt(Wording):
    """A line that is masked already, so that the large values behind it need not be kept."""

    text: str

    @staticmethod
    def of(line: Wording, show_secrets: bool) -> "Excerpt":
        return Excerpt(line.worded(Display(show_secrets)))

    def worded(self, display: Display) -> str:
        return escape(self.text)


@dataclass(frozen=True, eq=False)
class Cut(Wording):
    """The start of a line that is shown whole elsewhere, as in --json."""

    line: Line
    width: int

    def worded(self, display: Display) -> str:
        text = worded(self.line, display)
        return text if len(text) <= self.width else f"{text[: self.width].rstrip()}…"


class Listed(Wording):
    """As many items as fit, then the number of the others; "none" for no items."""

    def __init__(self, items: Iterable[Line], width: int = VALUE_WIDTH, separator: str = ", ") -> None:
        self.items = list(items)
        self.width = width
        self.separator = separator

    def worded(self, display: Display) -> str:
        shown: list[str] = []
        used = 0
        for item in self.items:
            text = worded(item, display)
            used += len(text) + len(self.separator)
            if shown and used > self.width:
                shown.append(f"… (+{len(self.items) - len(shown):,} more)")
                break
            shown.append(text)
        return self.separator.join(shown) or "none"


class Joined(Wording):
    """All of the pieces that are there, for a line with optional ones."""

    def __init__(self, *pieces: Line | None, separator: str = "") -> None:
        self.pieces = [piece for piece in pieces if piece]
        self.separator = separator

    def worded(self, display: Display) -> str:
        return self.separator.join(worded(piece, display) for piece in self.pieces)


def pairs(fields: Mapping[Any, Any], width: int) -> Listed:
    """`key=value` for each, with short values."""
    return Listed((Pair(key, value, 60) for key, value in fields.items()), width)


def ids_in(line: object) -> Iterator[str]:
    match line:
        case Id() | MaskedId():
            yield line.text
        case Text(values=parts) | Joined(pieces=parts):
            for part in parts:
                yield from ids_in(part)


def worded(line: Line, display: Display) -> str:
    return display.text(line, VALUE_WIDTH) if isinstance(line, str) else line.worded(display)


def _formatted(value: Any, spec: str, display: Display, *, as_literal: bool) -> str:
    if isinstance(value, int | float) and not as_literal:
        return format(value, spec)
    parts = _PADDING_AND_WIDTH.match(spec)
    assert parts is not None
    padding = parts[1]
    width = int(parts[2]) if parts[2] else None
    if isinstance(value, Wording):
        text = value.worded(display)
    elif as_literal:
        text = display.preview(value, width)
    elif isinstance(value, str):
        text = display.text(value, width)
    elif isinstance(value, datetime):
        text = times.timestamp(value)
    else:
        text = "none" if value is None else display.preview(value, width)
    return format(text, padding)
