"""Untrusted values as safe text or JSON data: masked, escaped and cut."""

import abc
import base64
import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from typing import Any

from .masking import MASK, mask_part, mask_text, name_of_field, named_items
from .secret_names import is_secret
from .text import VALUE_WIDTH, counted, escape
from .values import MAX_DEPTH, Masked, Record, Secret, Shortened, Stored, Undecodable

_ROOM_FOR_SECRETS = 2000  # characters that are read past a cut, since masking makes a text shorter
_VERBATIM = ("_id", "namespace", "command")


class Wording(abc.ABC):
    """Stored values with our words around them. It becomes text only when a report is shown."""

    @abc.abstractmethod
    def worded(self, display: "Display") -> str:
        """On one line: masked, escaped and cut."""


@dataclass(frozen=True)
class Display:
    """Shows inert values (see `values`) with or without their secrets."""

    show_secrets: bool = False
    longest: int | None = None  # characters that `data` keeps of a text, for a caller that shows no more
    width: int = VALUE_WIDTH  # of a value, where the caller names none

    def text(self, text: str, width: int | None = None) -> str:
        """Stored text without quotes, such as an error message."""
        width = width or self.width
        read = width + _ROOM_FOR_SECRETS
        head = escape(self.part(text, 0, read))
        left_out = len(head[width:]) + max(0, len(text) - read)
        return f"{head[:width]}… (+{left_out:,} chars)" if left_out else head

    def part(self, text: str, start: int, end: int) -> str:
        """Masked, but not escaped."""
        return text[start:end] if self.show_secrets else mask_part(text, start, end)

    def preview(self, value: Any, width: int | None = None, name: Any = None) -> str:
        """A Python-like literal. Only as much of the value is visited as fits; `name` is the key that holds it."""
        width = width or self.width
        text = ""
        for piece in self._pieces(value, name, width):
            text += escape(piece)
            if len(text) > width:
                return f"{text[:width]}… ({_extent(value)})"
        return text

    def data(self, value: Any, name: Any = None, _depth: int = 0) -> Any:
        """The whole value as JSON data. Report records become objects; a stored class is named in `__class__`."""
        if self._hidden(value, name):
            return MASK
        if _depth > MAX_DEPTH:
            value = Undecodable(f"nested deeper than {MAX_DEPTH} levels")
        match value:
            case str():
                if self.longest and len(value) > self.longest:
                    return Shortened.of(self.part(value, 0, self.longest), len(value) - self.longest)
                return self._masked(value)
            case Masked():
                return value
            case Record():
                return self.record(value)
            case None | int():
                return value
            case float():
                return value if math.isfinite(value) else str(value)
            case dict() | Mapping():  # the first is far quicker to tell
                return {
                    self._masked(str(key)): self.data(item, name_of_field(value, key), _depth + 1)
                    for key, item in value.items()
                }
            case list() | tuple():
                return [self.data(item, under, _depth + 1) for under, item in named_items(value)]
            case Secret():
                return self.data(value.value, None, _depth + 1)
            case Undecodable():
                return {"__undecodable__": self._masked(value.reason)}
            case Stored():
                fields = value.payload if isinstance(value.payload, Mapping) else {"value": value.payload}
                return {"__class__": value.class_name, **self.data(fields, None, _depth + 1)}
            case bytes():
                masked = self._masked(value.decode("latin-1")).encode("latin-1")
                return {"__class__": "bytes", "base64": base64.b64encode(masked).decode()}
            case date() | time():
                return value.isoformat()
            case Wording():
                return value.worded(self)
        if dataclasses.is_dataclass(value):
            return self.record(value)
        return self._masked(str(value))

    def record(self, record: Any) -> dict[str, Any]:
        """A report's own fields. An id such as `auth:42` must come out as it is, or it cannot be used."""
        if not isinstance(record, Mapping):
            record = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        return {key: item if key.endswith(_VERBATIM) else self.data(item) for key, item in record.items()}

    def _masked(self, text: str) -> str:
        return text if self.show_secrets else mask_text(text)

    def _start(self, text: str, width: int) -> str:
        read = width + _ROOM_FOR_SECRETS
        return self.part(text, 0, read) + ("..." if len(text) > read else "")

    def _hidden(self, value: Any, name: Any) -> bool:
        return not self.show_secrets and (
            isinstance(value, Secret) or (isinstance(name, str) and is_secret(name, value))
        )

    def _pieces(self, value: Any, name: Any, width: int) -> Iterator[str]:
        if self._hidden(value, name):
            yield MASK
        elif isinstance(value, str):
            yield repr(self._start(value, width))
        elif isinstance(value, bytes):
            yield repr(self._start(value.decode("latin-1"), width).encode("latin-1"))
        elif isinstance(value, Secret):
            yield from self._pieces(value.value, None, width)
        elif isinstance(value, Undecodable):
            yield f"<undecodable: {self._masked(value.reason)}>"
        elif isinstance(value, Stored):
            well_known = value.class_name.startswith(("builtins.", "langchain_core.", "langgraph."))
            yield f"{value.name if well_known else value.class_name}("
            if isinstance(value.payload, Mapping):
                for index, (key, item) in enumerate(value.payload.items()):
                    yield f"{', ' if index else ''}{key}="
                    yield from self._pieces(item, name_of_field(value.payload, key), width)
            else:
                yield from self._pieces(value.payload, None, width)
            yield ")"
        elif isinstance(value, Mapping):
            yield "{"
            for index, (key, item) in enumerate(value.items()):
                yield ", " if index else ""
                yield from self._pieces(key, None, width)
                yield ": "
                yield from self._pieces(item, name_of_field(value, key), width)
            yield "}"
        elif isinstance(value, list | tuple):
            yield "["
            for index, (under, item) in enumerate(named_items(value)):
                yield ", " if index else ""
                yield from self._pieces(item, under, width)
            yield "]"
        elif value is None or isinstance(value, int | float):
            yield repr(value)
        else:
            yield f"{type(value).__name__}({self.data(value)!r})"


def _extent(value: Any) -> str:
    if isinstance(value, Stored | Secret):
        return _extent(value.payload if isinstance(value, Stored) else value.value)
    if isinstance(value, Shortened):
        return f"{counted(value.length, 'char')} in all"
    for kind, noun in ((str, "char"), (bytes, "byte"), (Mapping, "key"), (Sequence, "item")):
        if isinstance(value, kind):
            return f"{counted(len(value), noun)} in all"
    return "cut"


def json_size(value: Any) -> int:
    """The size of a value whose stored bytes cannot be told apart from its neighbours'."""
    data = Display(show_secrets=True).data(value)
    return len(json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
