"""Stored values for a file that leaves the machine: without secrets, and otherwise with their shape and classes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from pathlib import PurePath, PurePosixPath
from typing import Any
from uuid import UUID

from .masking import MASK, mask_text, name_of_field, named_items
from .secret_names import is_secret
from .values import Secret, Stored, Undecodable


@dataclass(frozen=True)
class Scrubber:
    show_secrets: bool = False
    redact: Callable[[str, Any], str] = lambda text, name: text  # gets each text, and the key that holds it

    def __call__(self, value: Any, name: Any = None) -> Any:
        if isinstance(value, Secret):
            return self(value.value, name) if self.show_secrets else MASK
        if isinstance(value, Stored):
            return replace(value, payload=self._payload(value.payload, name))
        if not self.show_secrets and isinstance(name, str) and is_secret(name, value):
            return MASK
        match value:
            case str():
                return self._text(value, name)
            case bytes():
                return self._text(value.decode(errors="surrogateescape"), name).encode(errors="surrogateescape")
            case PurePath():
                text = self._text(str(value), name)
                return value if text == str(value) else PurePosixPath(text)
            case Undecodable():
                return Undecodable(self._text(value.reason, None))
            case Mapping():
                return {self(key): self(item, name_of_field(value, key)) for key, item in value.items()}
            case list() | tuple():
                items = [self(item, under or name) for under, item in named_items(value)]
                return items if isinstance(value, list) else tuple(items)
            case int() | float() | Decimal() | UUID() | date() if not isinstance(value, bool):
                return self._typed(value, name)
        return value

    def _payload(self, payload: Any, name: Any) -> Any:
        """A class would not take a field under another name."""
        if not isinstance(payload, Mapping) or is_secret(str(name), payload):
            return self(payload, name)
        return {field: self(item, name_of_field(payload, field)) for field, item in payload.items()}

    def _text(self, text: str, name: Any) -> str:
        return self.redact(text if self.show_secrets else mask_text(text), name)

    def _typed(self, value: Any, name: Any) -> Any:
        """Its class may want a number, so a number becomes 0."""
        text = self.redact(str(value), name)
        if text == str(value):
            return value
        return type(value)(0) if isinstance(value, int | float | Decimal) else text
