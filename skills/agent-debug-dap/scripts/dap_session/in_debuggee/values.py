"""Values as text. Only `in_full` and `by_fields` run any of the program's code, so nothing else can hang."""

from __future__ import annotations

import collections
import contextlib
import enum
import itertools
import json
import re
import signal
import sys
import types
from collections.abc import Iterator
from typing import Any

_PLAIN = (int, float, complex, bool, type(None), range)
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", collections.deque: "[]"}
_DEFINITIONS = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType)
_HARMLESS_REPRS = {"_thread", "asyncio.locks", "datetime", "decimal", "pathlib", "pathlib._local", "socket", "uuid"}
_ADDRESS = re.compile(r"<\w[\w.<>]* object at 0x([0-9a-f]+)>")
_SHOWN_ITEMS = 6
LONGEST_TEXT = 4500  # the server masks it, then cuts it
_MOST_LEAVES = 20_000
_MOST_CHILDREN = 50
_DEEPEST = 8


def preview(value: Any, depth: int = 2) -> str:
    kind = type(value)
    if kind in (str, bytes):
        return repr(value[:LONGEST_TEXT])
    if kind in _PLAIN or _has_harmless_repr(kind):
        try:
            return repr(value)
        except Exception as error:
            raise_if_signalled(error)
    if "Secret" in kind.__name__:
        return f"{kind.__name__}(***)"
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{fields_of(value).get('_name_')}"
    if issubclass(kind, dict):
        ends = "{}"
        form = "{0}: {1}"
    else:
        ends, form = next(
            ((brackets, "{1}") for base, brackets in _BRACKETS.items() if issubclass(kind, base)), ("()", "{0}={1}")
        )
    items = items_of(value, _SHOWN_ITEMS + 1)
    if form == "{0}={1}" and not items:
        return f"<{kind.__name__}>"
    shown = [
        form.format(preview(key, 0) if ends == "{}" else key, preview(item, depth - 1))
        for key, item in items[: _SHOWN_ITEMS if depth else 0]
    ]
    if kind is tuple and len(shown) == 1:
        return f"({shown[0]},)"
    if kind is set and not items:
        return "set()"
    name = "" if kind in (dict, list, tuple, set) else kind.__name__
    return f"{name}{ends[0]}{', '.join([*shown, '...'] if len(shown) < len(items) else shown)}{ends[1]}"


def in_full(value: Any, depth: int = 3) -> str:
    """Its repr, with fields in place of each one that is only an address. A preview if that fails, as in `__init__`."""
    try:
        text = repr(value)
        if " object at 0x" not in text:
            return text
        bare = {f"{id(found):x}": (found, room) for found, room in _bare_objects_in(value, depth)}
        return _ADDRESS.sub(lambda address: by_fields(*bare[address[1]]) if address[1] in bare else address[0], text)
    except Exception as error:
        raise_if_signalled(error)
        return preview(value)


def _bare_objects_in(value: Any, depth: int) -> Iterator[tuple[Any, int]]:
    """Those with no `__repr__`, each with the depth that is left for it."""
    kind = type(value)
    if depth < 1 or "Secret" in kind.__name__:
        return
    if not any("__repr__" in vars(base) for base in kind.__mro__[:-1]):
        yield value, depth
    elif depth > 1:
        for _, item in items_of(value, _MOST_LEAVES):
            yield from _bare_objects_in(item, depth - 1)


def by_fields(value: Any, depth: int = 3) -> str:
    """Without its own `__repr__`. What it holds as a subclass of a built-in type comes first."""
    kind: Any = type(value)
    if issubclass(kind, enum.Enum) or "Secret" in kind.__name__:
        return preview(value)
    # A text with a `__repr__` of its own may be hiding a password.
    parts = [repr(value)] if any(kind.__repr__ is base.__repr__ for base in (str, bytes, int, float)) else []
    if issubclass(kind, dict):
        parts.append(in_full(dict(items_of(value, sys.maxsize)), depth))
    elif issubclass(kind, tuple(_BRACKETS)):
        parts.append(in_full([item for _, item in items_of(value, sys.maxsize)], depth))
    parts += [f"{name}={in_full(member, depth - 1)}" for name, member in fields_of(value).items()]
    return f"{kind.__name__}({', '.join(parts)})" if parts else preview(value)


def raise_if_signalled(error: BaseException) -> None:
    """A signal's handler runs wherever the main thread is, also in our code. What it raises is the program's."""
    handlers = [signal.getsignal(number) for number in range(1, signal.NSIG)]
    functions = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]  # past a partial
    functions += [type(function).__call__ for function in functions]
    codes = {getattr(function, "__code__", None) for function in functions}
    trace = error.__traceback__
    while trace:
        if trace.tb_frame.f_code in codes:
            raise error
        trace = trace.tb_next


def tree(value: Any, depth: int) -> dict[str, Any]:
    """A preview, with its items down to `depth`."""
    kind = type(value)
    is_whole = not depth or issubclass(kind, enum.Enum) or "Secret" in kind.__name__ or _has_harmless_repr(kind)
    items = [] if is_whole else items_of(value, _MOST_CHILDREN + 1)
    children = [
        {"name": preview(key, 1) if issubclass(kind, dict) else str(key), **tree(item, depth - 1)}
        for key, item in items[: _MOST_CHILDREN if len(items) ** depth < _MOST_LEAVES else _SHOWN_ITEMS]
    ]
    return {"type": kind.__name__, "value": preview(value), "children": children, "is_cut": len(children) < len(items)}


def fields_of(value: Any) -> dict[str, Any]:
    """Its `__dict__` and slots, past any property or `__getattribute__`."""
    fields: dict[str, Any] = {}
    for base in () if issubclass(type(value), _DEFINITIONS) else type(value).__mro__:
        for name, member in list(vars(base).items()):
            with contextlib.suppress(AttributeError):
                if name == "__dict__" and type(member) in (types.GetSetDescriptorType, types.MemberDescriptorType):
                    fields.update(member.__get__(value))
                elif type(member) is types.MemberDescriptorType and "__slots__" in vars(base) and name[:2] != "__":
                    fields[name] = member.__get__(value)
    return fields


def items_of(value: Any, most: int) -> list[tuple[Any, Any]]:
    """Keys, positions or names, each with its value."""
    if issubclass(type(value), dict):
        return list(itertools.islice(dict.items(value), most))
    for base in _BRACKETS:
        if issubclass(type(value), base):
            return list(enumerate(itertools.islice(base.__iter__(value), most)))  # type: ignore[attr-defined]
    return list(fields_of(value).items())[:most]


def variables_in(names: Any) -> dict[str, Any]:
    """A frame's locals, without definitions and the interpreter's or pytest's own."""
    pairs = list(names.items())
    return {
        name: value
        for name, value in pairs
        if not (name.startswith(("__", "@", ".")) or issubclass(type(value), _DEFINITIONS))
    }


def leaves(names: Any) -> str:
    """For each variable, the values inside it by their paths; and the variables that were too large to go through."""
    variables = variables_in(names)
    found: dict[str, dict[str, str]] = {}
    cut = []
    for name, top in variables.items():
        found[name] = {}
        seen = set()
        pending = collections.deque([(name, top, 0)])
        room = _MOST_LEAVES // len(variables)
        while pending:
            path, value, depth = pending.popleft()
            kind = type(value)
            is_whole = issubclass(kind, (set, frozenset, enum.Enum)) or "Secret" in kind.__name__
            items = [] if is_whole or _has_harmless_repr(kind) or id(value) in seen else items_of(value, room + 1)
            if items and (depth == _DEEPEST or len(items) > room):
                cut.append(name)
                items = items[:room] if depth < _DEEPEST else []
            found[name][path] = preview(value, 0 if items else 1)
            seen.add(id(value))
            room -= len(items)
            is_indexed = issubclass(kind, (dict, *_BRACKETS))
            for key, item in items:
                pending.append((f"{path}[{preview(key, 1)}]" if is_indexed else f"{path}.{key}", item, depth + 1))
    return json.dumps({"values": found, "cut": sorted(set(cut))})


def _has_harmless_repr(kind: type) -> bool:
    return vars(kind).get("__module__", kind.__module__) in _HARMLESS_REPRS
