"""Stored values as inert data, so that showing one never runs the application's code."""

import dataclasses
import json
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

MAX_DEPTH = 200
LEAVES = (str, int, float, bytes, type(None), date, time, timedelta, Decimal, UUID, PurePath)


@dataclass(slots=True, unsafe_hash=True)  # a frozen one takes three times as long to make, and each message is one
class Stored:
    """An instance of a class that was not imported: its dotted name, and its fields or arguments."""

    class_name: str
    payload: Any
    form: tuple[Any, ...] = dataclasses.field(default=(), compare=False, repr=False)  # how its store encoded it

    @property
    def name(self) -> str:
        return self.class_name.rpartition(".")[2]


@dataclass(frozen=True, slots=True)
class Secret:
    """The content of a secret type, such as pydantic's SecretStr."""

    value: Any = dataclasses.field(repr=False)


@dataclass(frozen=True, slots=True)
class Undecodable:
    """Stands where a value could not be read."""

    reason: str


class Masked(list[Any]):
    """JSON data whose secrets are masked already, so that ids in it stay as they are."""


class Record(dict[str, Any]):
    """Fields of a report that no dataclass names. As in one, the ids among them are not masked."""


class Shortened(str):
    """The start of a text that was too long to keep."""

    length: int  # of the whole

    @classmethod
    def of(cls, start: str, left_out: int) -> "Shortened":
        shortened = cls(f"{start}… (+{left_out:,} chars)")
        shortened.length = len(start) + left_out
        return shortened


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The entries of a mapping or of a stored object; None for anything else."""
    inner = value.payload if isinstance(value, Stored) else value
    return inner if isinstance(inner, dict) else None


def as_text(value: Any) -> str:
    """A text as it is, and anything else as JSON. The content of a secret type is left out."""
    if isinstance(value, str):
        return value
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError, RecursionError):  # a key that JSON cannot have
        return repr(value)


def _as_json(value: Any) -> Any:
    if isinstance(value, Stored):
        return value.payload
    if isinstance(value, Undecodable):
        return f"<undecodable: {value.reason}>"
    return "***" if isinstance(value, Secret) else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_as_json)


def find_within(value: Any, kind: type) -> list[Any]:
    """Every instance of `kind` inside a value."""
    found, pending = [], [value]
    while pending:
        item = pending.pop()
        if isinstance(item, kind):
            found.append(item)
        if isinstance(item, Stored):
            pending.append(item.payload)
        elif isinstance(item, dict):
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)
    return found


def same(left: Any, right: Any) -> bool:
    """Equality for stored data: NaN is itself, and True is not 1."""
    if type(left) is not type(right):
        return False
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same(item, right[key]) for key, item in left.items())
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, Stored):
        return left.class_name == right.class_name and same(left.payload, right.payload)
    return bool(left == right or (left != left and right != right))


_OURS = {*LEAVES, bool, Shortened, Stored, Secret, Undecodable}


def inert(value: Any, _above: tuple[int, ...] = ()) -> Any:
    """Turn live objects, from a user's decoder or reducer, into dicts, lists, leaves and the records above."""
    if isinstance(value, (*LEAVES, Stored, Secret, Undecodable)) and not isinstance(value, Enum):
        return value if type(value) in _OURS else _without_subclass(value)
    if id(value) in _above:
        return Undecodable("refers to itself")
    if len(_above) >= MAX_DEPTH:
        return Undecodable(f"nested deeper than {MAX_DEPTH} levels")
    above = (*_above, id(value))
    class_name = f"{type(value).__module__}.{type(value).__name__}"
    try:
        if isinstance(value, Mapping):
            return {_inert_key(key): inert(item, above) for key, item in value.items()}
        if isinstance(value, bytearray | memoryview):
            return bytes(value)
        if hasattr(value, "get_secret_value"):
            return Secret(inert(value.get_secret_value(), above))
        if isinstance(value, set | frozenset):
            return Stored(class_name, [inert(item, above) for item in sorted(value, key=repr)])
        if isinstance(value, list | tuple | deque) and not hasattr(value, "_asdict"):
            return [inert(item, above) for item in value]
        return Stored(class_name, inert(_contents(value), above))
    except Exception as error:
        return Undecodable(f"{class_name} raised {type(error).__name__} when read")


def _without_subclass(leaf: Any) -> Any:
    """A pickle would name the backend's class, and loading that would import it outside the guard."""
    if isinstance(leaf, str):
        return str.__str__(leaf)
    kinds: tuple[type, ...] = (int, float, bytes)
    return next((kind(leaf) for kind in kinds if isinstance(leaf, kind)), leaf)


def _inert_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_inert_key, key))
    if isinstance(key, Enum):
        return _inert_key(key.value)
    return inert(key) if isinstance(key, LEAVES) else str(key)


def _contents(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseException) or type(value).__module__ in ("ipaddress", "zoneinfo"):
        return str(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):
        return value.tolist()
    attributes = {**getattr(value, "__dict__", {}), **(getattr(value, "__pydantic_extra__", None) or {})}
    attributes |= {name: getattr(value, name) for name in getattr(value, "__slots__", ()) if hasattr(value, name)}
    return {name: item for name, item in attributes.items() if not name.startswith("_")} or repr(value)
