"""Values as a fixture's JSON. An object is the call that makes it: {"__call__": "module:Class", "args": [...]}.

The test makes those calls, so only a class of data is written as one, and no stored JSON can pass for one.
"""

import base64
import json
from collections.abc import Mapping
from typing import Any

from _shared.checkpoints.langgraph import encoding, formats
from _shared.checkpoints.langgraph.stored_classes import may_build, method_of
from _shared.display.values import Stored, Undecodable
from _shared.errors import WrongCall
from _shared.events.parser import read_message

_CALL = "__call__"


def json_bytes(fixture: Any) -> bytes:
    """Half a surrogate pair has no UTF-8, and its escape is the same in Python and in JSON."""
    return json.dumps(fixture, indent=1, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def as_json(value: Any) -> Any:
    if isinstance(value, Mapping) and _CALL not in value and all(isinstance(key, str) for key in value):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, Mapping):
        return {_CALL: "builtins:dict", "args": [[[_key(key), as_json(item)] for key, item in value.items()]]}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        return {_CALL: "base64:b64decode", "args": [base64.b64encode(value).decode()]}
    if isinstance(value, Undecodable):
        raise WrongCall(f"the state holds a value that cannot be written: {value.reason}", "replace it with --set")
    return value if (stored := encoding.as_stored(value)) is None else _instance(stored)


def _key(key: Any) -> Any:
    return {_CALL: "builtins:tuple", "args": [[*map(_key, key)]]} if isinstance(key, tuple) else as_json(key)


def _instance(stored: Stored) -> Any:
    """What may not be built is left as its fields, as LangGraph leaves a class that is gone."""
    module, _, name = stored.class_name.rpartition(".")
    code = stored.form[0]
    method = method_of(stored)
    if not may_build(module, name, method):
        return as_json(stored.payload)
    target = f"{module}:{name}.{method}" if method else f"{module}:{name}"
    is_root_model = code == formats.MODEL and not isinstance(stored.payload, Mapping)
    if code in (formats.ONE_ARGUMENT, formats.BY_METHOD) or is_root_model:
        return {_CALL: target, "args": [as_json(stored.payload)]}
    if code == formats.POSITIONAL:
        return {_CALL: target, "args": as_json(stored.payload)}
    is_message = read_message(stored) is not None
    fields = {key: item for key, item in stored.payload.items() if not is_message or item or key == "content"}
    return {_CALL: target, "kwargs": as_json(fields)}
