"""The application's values as dicts, lists and leaves that are equal when they mean the same."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from _shared.display.values import LEAVES, MAX_DEPTH, Secret, Stored, Undecodable, inert

_KEPT = "…"  # stands for what a list held before
_AS_THEY_ARE = frozenset({int, bool, bytes, type(None)})
_SENT = ("name", "tool_calls", "tool_call_id", "additional_kwargs")
_STORED = (*_SENT, "invalid_tool_calls", "artifact", "response_metadata", "usage_metadata")
_MOST_REMEMBERED = 20_000

_sent: dict[str | None, dict[str, Any]] = {}  # by id


def plain(value: Any, depth: int = 0) -> Any:
    """It holds no class of the backend's, since the process that compares must not import one."""
    kind = type(value)
    if kind is str:
        return sys.intern(value)  # so that a prompt is pickled once for all steps
    if kind in _AS_THEY_ARE:
        return value
    if depth > MAX_DEPTH // 2:
        return "(nested too deeply)"
    if kind is dict:
        return {_key(key): plain(item, depth + 1) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, BaseMessage):
        return _message(vars(value), _STORED, depth)
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return plain(value.model_json_schema(), depth + 1)
    if callable(value):
        return getattr(value, "__name__", kind.__name__)
    return _of_inert(inert(value), depth)


def as_sent(message: BaseMessage) -> dict[str, Any]:
    """Each step of a thread sends its messages again. Equal ones become one object, which is pickled once."""
    form = _message(vars(message), _SENT, 0)
    if len(_sent) > _MOST_REMEMBERED:
        _sent.clear()
    earlier = _sent.setdefault(message.id, form)
    return earlier if earlier == form else form


def changes_to(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `after` that have another value. To write a value back, or not to write it, is the same."""
    changes = {}
    for key, value in after.items():
        old = before.get(key)
        if key in before and _is_equal(old, value):
            continue
        if old and isinstance(old, list) and isinstance(value, list) and _is_equal(old, value[: len(old)]):
            changes[key] = [_KEPT, *plain(value[len(old) :])]
        else:
            changes[key] = plain(value)
    return changes


def _is_equal(left: Any, right: Any) -> bool:
    try:
        return bool(left == right)
    except Exception:  # as arrays do
        return bool(plain(left) == plain(right))


def _message(fields: Mapping[str, Any], names: tuple[str, ...], depth: int) -> dict[str, Any]:
    """Without its id, which is new in every run. A message that replaces another shows that by its place."""
    role = str(fields.get("role") or fields.get("type"))
    message = {role: fields.get("id") if role == "remove" else plain(fields.get("content"), depth + 1)}
    message |= {name: plain(fields[name], depth + 1) for name in names if fields.get(name)}
    if fields.get("status") == "error":
        message["status"] = "error"
    return message


def _of_inert(value: Any, depth: int) -> Any:
    if isinstance(value, Stored):
        if value.class_name.startswith("langchain_core.messages") and isinstance(value.payload, dict):
            return _message(value.payload, _STORED, depth)
        if isinstance(value.payload, str | int) and not isinstance(value.payload, bool):
            return plain(value.payload, depth + 1)  # the member of an enum is its value
        return {value.name: plain(value.payload, depth + 1)}
    if isinstance(value, Secret):
        return Secret(plain(value.value, depth + 1))
    if isinstance(value, Undecodable):
        return value.reason
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return str(value) if isinstance(value, LEAVES) else plain(value, depth + 1)


def _key(key: Any) -> str:
    return key if type(key) is str else str(plain(key))
