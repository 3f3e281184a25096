"""Stored values for a file that leaves the machine: without secrets, and otherwise with their shape and classes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .masking import MASK, mask_text, name_of_field, named_items
from .secret_names import is_secret
from .values import Secret, Stored


@dataclass(frozen=True)
class Scrubber:
    show_secrets: bool = False
    redact: Callable[[str, Any], str] = lambda text, name: text  # gets each text, and the key that holds it
    is_personal: Callable[[int, Any], bool] = lambda number, name: False

    def __call__(self, value: Any, name: Any = None) -> Any:
        if isinstance(value, Secret):
            return self(value.value) if self.show_secrets else MASK
        if isinstance(value, Stored):
            return replace(value, payload=self(value.payload, name))
        if not self.show_secrets and isinstance(name, str) and is_secret(name, value):
            return MASK
        if isinstance(value, str):
            return self._text(value, name)
        if isinstance(value, bytes):
            return self._text(value.decode(errors="surrogateescape"), name).encode(errors="surrogateescape")
        if type(value) is int and self.is_personal(value, name):
            return 0  # its class may want a number
        if isinstance(value, Mapping):
            return {self(key): self(item, name_of_field(value, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item, under) for under, item in named_items(value)]
        return value

    def _text(self, text: str, name: Any) -> str:
        return self.redact(text if self.show_secrets else mask_text(text), name)
