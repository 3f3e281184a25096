"""Which of the names in a stored value may be called: classes of data, and nothing else.

LangGraph stores an object as a module, a name and arguments, and by default calls whatever it finds under that name.
Any other object is given a module that cannot exist, so LangGraph treats it as it does a class that is gone.
"""

import ast
import dataclasses
import importlib
import sys
from collections import deque
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any
from uuid import UUID

from ...display.values import Stored
from . import formats

NOT_BUILT = "(not built)"
_STANDARD = {
    "builtins": ("set", "frozenset"),
    "collections": ("deque",),
    "datetime": ("datetime", "date", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "http": ("HTTPStatus", "HTTPMethod"),
    "ipaddress": tuple(f"IPv{version}{kind}" for version in "46" for kind in ("Address", "Interface", "Network")),
    **dict.fromkeys(("pathlib", "pathlib._local"), ("Path", "PosixPath", "WindowsPath")),
    "re": ("compile",),  # how a pattern is stored
    "uuid": ("UUID",),
    "zoneinfo": ("ZoneInfo",),
}
# LangGraph stores the instances of these, and of any class that has one of those attributes.
_BASES = (Enum, set, frozenset, deque, date, time, timedelta, tzinfo, Decimal, PurePath, UUID)
_MARKS = ("model_dump", "dict", "_asdict", "get_secret_value")
_LANGGRAPHS = ("langgraph.types.Send", "langgraph.types.Interrupt", "langgraph.store.base.Item")
_METHODS = (None, "fromisoformat", "construct", "model_construct", "model_validate_json")
_LANGCHAINS_DATA = (["langchain", "schema"], ["langchain_core", "messages"], ["langchain_core", "documents"])


def may_build(module: str, name: str, method: Any = None) -> bool:
    if method not in _METHODS:
        return False
    if _is_of_python(module):
        return name in _STANDARD.get(module, ()) or _is_enum_or_tuple(getattr(sys.modules.get(module), name, None))
    return f"{module}.{name}" in _LANGGRAPHS or _is_class_of_data(_found(module, name))


def is_code(stored: Stored) -> bool:
    """Whether it names a function or a class that holds no data, rather than one that is gone."""
    module, _, name = stored.class_name.rpartition(".")
    is_there = _is_of_python(module) or _found(module, name) is not None
    return is_there and not may_build(module, name, method_of(stored))


def may_copy(stored: Stored) -> bool:
    """Into a file that LangGraph may open, where the backend's code is not at hand to tell.

    What was stored as msgpack is no worse in a copy. JSON is: a model can write it, and LangGraph does not run it.
    """
    module, _, name = stored.class_name.rpartition(".")
    is_message = stored.class_name.startswith("langchain") and stored.name.endswith(("Message", "MessageChunk"))
    if is_message or not module or (stored.form and not _is_of_python(module)):
        return method_of(stored) in _METHODS
    can_tell = _is_of_python(module) or module in sys.modules or stored.class_name in _LANGGRAPHS
    return can_tell and may_build(module, name, method_of(stored))


def method_of(stored: Stored) -> Any:
    return stored.form[1] if stored.form[:1] == (formats.BY_METHOD,) and len(stored.form) > 1 else None


class Screen:
    """Stands between stored bytes and a serializer's own hooks."""

    def __init__(self) -> None:
        self.withheld: set[str] = set()

    def extension(self, code: int, data: bytes) -> bytes:
        """The content of a msgpack extension, with those inside it screened too."""
        if code not in (*formats.OBJECTS, formats.ARRAY, formats.SNAPSHOT):
            return data
        parts = formats.unpack(data, lambda *inner: formats.extension(inner[0], self.extension(*inner)))
        if code in formats.OBJECTS:
            if not isinstance(parts, list) or [type(part) for part in parts[:2]] != [str, str]:
                raise ValueError("an object has no module and name")
            parts[0] = self._module(parts[0], parts[1], parts[3:4] if code == formats.BY_METHOD else [])
        return formats.pack(parts)

    def json_object(self, fields: dict[str, Any]) -> dict[str, Any]:
        path = fields.get("id")
        if fields.get("lc") not in (1, 2) or fields.get("type") != "constructor" or not path:
            return fields
        *packages, name = map(str, path if isinstance(path, list) else [path])
        if fields["lc"] == 1 and packages[:2] in _LANGCHAINS_DATA:  # LangChain looks these up in a table of its own
            return fields
        methods = fields.get("method")
        module = self._module(".".join(packages), name, methods if isinstance(methods, list) else [methods])
        if module.startswith(NOT_BUILT):
            return {**fields, "lc": 2, "id": [module, name]}
        return fields

    def _module(self, module: str, name: str, methods: list[Any]) -> str:
        if all(may_build(module, name, method) for method in methods or [None]):
            return module
        self.withheld.add(f"{module}.{name}")
        return f"{NOT_BUILT}.{module}"


def _is_of_python(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _is_enum_or_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and (issubclass(kind, Enum) or (issubclass(kind, tuple) and hasattr(kind, "_asdict")))


def _is_class_of_data(kind: Any) -> bool:
    if not isinstance(kind, type) or _is_of_python(kind.__module__):
        return _is_enum_or_tuple(kind)
    has_mark = any(callable(getattr(kind, mark, None)) for mark in _MARKS)
    return has_mark or dataclasses.is_dataclass(kind) or issubclass(kind, _BASES)


def _found(module: str, name: str) -> Any:
    """Importing a module runs it, so one that is not loaded yet must at least have a class of that name."""
    loaded: ModuleType | None = sys.modules.get(module)
    try:
        if loaded is None and _may_hold_class(module, name):
            loaded = importlib.import_module(module)
        return getattr(loaded, name, None) if loaded else None
    except Exception:  # as LangGraph does, whatever the import raised
        return None


@cache
def _may_hold_class(module: str, name: str) -> bool:
    spec = _spec_of(module)
    if spec is None or not (spec.origin or "").endswith(".py") or module.endswith("__main__"):
        return False
    for node in ast.walk(ast.parse(Path(spec.origin or "").read_bytes())):
        if isinstance(node, ast.ClassDef) and node.name == name:
            return True
        is_imported = isinstance(node, ast.alias) and (node.asname or node.name) == name  # it has moved
        is_assigned = isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        if (is_imported or is_assigned) and name.lstrip("_")[:1].isupper():
            return True
    return False


def _spec_of(module: str) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would import the packages above it."""
    package = module.rpartition(".")[0]
    folders = None
    if package:
        above = getattr(sys.modules.get(package), "__spec__", None) or _spec_of(package)
        if above is None or not above.submodule_search_locations:
            return None
        folders = above.submodule_search_locations
    return next(filter(None, (finder.find_spec(module, folders) for finder in sys.meta_path)), None)
