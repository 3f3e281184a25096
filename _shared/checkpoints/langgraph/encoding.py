"""Inert values as LangGraph's msgpack again. Its serializer cannot do that: it needs the stored classes themselves."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from ...display.values import Secret, Stored, Undecodable
from .formats import ARRAY, BY_METHOD, KEYWORDS, MODEL, ONE_ARGUMENT, POSITIONAL, SNAPSHOT, extension, is_snapshot, pack
from .stored_classes import NOT_BUILT, may_copy


def encode(value: Any) -> tuple[str, bytes]:
    """As a saver's `dumps_typed`."""
    if value is None:
        return "null", b""
    return ("bytes", value) if isinstance(value, bytes) else ("msgpack", _pack(value))


def as_stored(value: Any) -> Stored | None:
    """A stored object with its form filled in, or a standard type as LangGraph stores it. None for plain data."""
    match value:
        case Stored(form=()):
            return Stored(*_usual_form(value))
        case Stored():
            return value
        case datetime() | time():
            return Stored(f"datetime.{type(value).__name__}", value.isoformat(), (BY_METHOD, "fromisoformat"))
        case date():
            return Stored("datetime.date", [value.year, value.month, value.day], (POSITIONAL,))
        case timedelta():
            return Stored("datetime.timedelta", [value.days, value.seconds, value.microseconds], (POSITIONAL,))
        case Decimal() | UUID():
            return Stored(f"{type(value).__module__}.{type(value).__name__}", str(value), (ONE_ARGUMENT,))
        case PurePath():
            return Stored("pathlib.PosixPath", list(value.parts), (POSITIONAL,))
    return None


def _usual_form(value: Stored) -> tuple[str, Any, tuple[Any, ...]]:
    """For a value that came from JSON, or from a live object."""
    if value.class_name.startswith("langchain") and "Message" in value.name:
        return f"langchain_core.messages.{value.name}", value.payload, (MODEL, "model_validate_json")
    if value.class_name == "langgraph.types.Send" and isinstance(value.payload, Mapping):
        return value.class_name, [value.payload.get("node"), value.payload.get("arg")], (POSITIONAL,)
    return value.class_name, value.payload, (KEYWORDS if isinstance(value.payload, Mapping) else ONE_ARGUMENT,)


def _pack(value: Any) -> bytes:
    return pack(_packable(value))


def _packable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _packable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_packable(item) for item in value]
    if isinstance(value, Secret):
        return _packable(value.value)
    if isinstance(value, Undecodable):
        return f"<undecodable: {value.reason}>"
    if is_snapshot(value):
        return extension(SNAPSHOT, _pack(value.payload["value"]))
    if (stored := as_stored(value)) is None:
        return str(value) if isinstance(value, str) else value
    code, *more = stored.form
    if code == ARRAY:
        return extension(code, _pack([stored.payload["dtype"], stored.payload["shape"], *more, stored.payload["data"]]))
    module, _, name = stored.class_name.rpartition(".")
    if isinstance(value, Stored) and not may_copy(value) and not module.startswith(NOT_BUILT):
        module = f"{NOT_BUILT}.{module}"
    return extension(code, _pack([module, name, stored.payload, *more]))
