"""What a function that builds a graph is given, as LangGraph's server gives it."""

import inspect
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, cast, get_args

from ..display.text import listed
from ..errors import WrongCall

_ATTACHED = ("checkpointer", "saver", "store")
_PARTS = re.compile("llm|model|tool|prompt|agent|node|Chat|Runnable")
_ABSENT = object()
_RECORDED = 'dict(recorded["configurable"])'  # in a written test


class Watched(MutableMapping[str, Any]):
    """A run's `configurable` that notes what is read of it, so that runs which agree in that can share a graph.

    It only passes for a dict: native code, such as pydantic's, reads a real one unseen.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)
        self._read: dict[str, Any] = {}
        self._is_read_whole = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return dict

    def __getitem__(self, key: str) -> Any:
        self._read[key] = self._values.get(key, _ABSENT)
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.copy()
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        self.copy()
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __bool__(self) -> bool:
        return bool(self._values or self.copy())

    def __repr__(self) -> str:
        return repr(self.copy())

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def copy(self) -> dict[str, Any]:
        if not self._is_read_whole:
            self._read = self._values | self._read
            self._is_read_whole = True
        return dict(self._values)

    @property
    def was_read(self) -> bool:
        return self._is_read_whole or bool(self._read)

    def agrees_with(self, values: Mapping[str, Any]) -> bool:
        if self._is_read_whole and not values.keys() <= self._read.keys():
            return False
        return all(_is_same(values.get(key, _ABSENT), value) for key, value in self._read.items())

    def is_of_another_thread(self, values: Mapping[str, Any]) -> bool:
        return "thread_id" in self._read and self._read["thread_id"] != values.get("thread_id", _ABSENT)

    def stand_for(self, values: Mapping[str, Any]) -> None:
        """A node may have kept its factory's config, and read more of it when it runs."""
        if not self._is_read_whole:
            self._values = dict(values)


def _is_same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)  # 1 == True


@dataclass
class Given:
    """What the factories of one graph get."""

    configurable: Mapping[str, Any]
    context: Mapping[str, Any] | None = None  # on top of what `configurable` has of it
    executes: bool = False  # else the graph is only looked at
    is_served: bool = False  # langgraph.json names it
    was_config_taken: bool = False
    was_runtime_taken: bool = False


class _Runtime:
    """A `ServerRuntime`. With that of a server that only reads a thread, a factory need open no connection."""

    user = None

    def __init__(self, given: Given, schema: type | None) -> None:
        from langgraph.store.memory import InMemoryStore

        self.store = InMemoryStore()
        self.access_context = "threads.create_run" if given.executes else "threads.read"
        self.execution_runtime = self if given.executes else None
        self._given = given
        self._schema = schema

    @property
    def context(self) -> Any:
        values = ChainMap(dict(self._given.context or {}), cast(dict[str, Any], self._given.configurable))
        if self._schema is None:
            return values
        return self._schema(**{name: values[name] for name in context_fields(self._schema) if name in values})

    def ensure_user(self) -> None:
        raise PermissionError("no user is signed in: name a graph that needs none")

    def __repr__(self) -> str:
        """As a written test makes it."""
        schema = self._schema and f"{self._schema.__module__}:{self._schema.__qualname__}"
        fields = self._schema and context_fields(self._schema)
        return f"Runtime(recorded, {self.access_context!r}, {schema!r}, {fields!r})"


def context_fields(schema: type) -> list[str]:
    annotated = [name for kind in getattr(schema, "__mro__", ()) for name in inspect.get_annotations(kind)]
    return list(getattr(schema, "model_fields", annotated))


def arguments_for(factory: Callable[..., Any], given: Given) -> dict[str, Any]:
    """A config and a runtime for a factory that takes them, and None for a checkpointer or a store."""
    wanted = {
        name: parameter
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and (parameter.default is parameter.empty or _is_for_the_run(parameter, factory, given))
    }
    roles = roles_of({name: _annotation(parameter) for name, parameter in wanted.items()})
    if missing := [name for name in wanted if name not in roles and wanted[name].default is inspect.Parameter.empty]:
        called = getattr(factory, "__name__", "the function")
        example = ", ".join(f"{name}=..." for name in missing)
        raise WrongCall(
            f"{called} needs {listed(missing)}, which only your application can give",
            f"add `def for_debugging(): return {called}({example})` beside it, with what the application passes, "
            "and name that function instead",
        )
    arguments: dict[str, Any] = dict.fromkeys(roles)
    for name, role in roles.items():
        if role == "config":  # a checkpoint does not tell which of the two a value came from
            arguments[name] = {"configurable": given.configurable, "metadata": given.configurable}
            given.was_config_taken = True
        elif role == "runtime":
            arguments[name] = _Runtime(given, _context_schema(factory, wanted[name]))
            given.was_runtime_taken = True
    return arguments


def _annotation(parameter: inspect.Parameter) -> str:
    return "" if parameter.annotation is parameter.empty else str(parameter.annotation)


def _is_for_the_run(optional: inspect.Parameter, factory: Callable[..., Any], given: Given) -> bool:
    """An optional `config` may as well be the application's own settings, so it takes a sign that it is not."""
    if re.search("RunnableConfig|ServerRuntime", _annotation(optional)):
        return True
    constants = getattr(getattr(inspect.unwrap(factory), "__code__", None), "co_consts", ())
    return optional.name == "config" and (given.is_served or "configurable" in constants)


def _context_schema(factory: Callable[..., Any], runtime: inspect.Parameter) -> type | None:
    """The class in `ServerRuntime[Context]`."""
    annotation = runtime.annotation
    if isinstance(annotation, str):  # its other names may be imported only for type checkers
        named = re.search(r"Runtime\[(\w+)", annotation)
        inside = [getattr(inspect.unwrap(factory), "__globals__", {}).get(named[1])] if named else []
    else:
        inside = [part for outer in get_args(annotation) for part in get_args(outer) or (outer,)]
    return next((kind for kind in inside if isinstance(kind, type) and context_fields(kind)), None)


def roles_of(required: Mapping[str, str]) -> dict[str, str]:
    """What each parameter is, by its name and its annotation. Those that we cannot fill are left out."""
    roles: dict[str, str] = {}
    for name, annotation in required.items():
        if name in _ATTACHED:
            roles[name] = "attached"
        elif "Runtime" in annotation or name == "runtime":
            roles[name] = "runtime"
        elif "config" not in roles.values() and _may_be_config(name, annotation):
            roles[name] = "config"
    return roles


def _may_be_config(name: str, annotation: str) -> bool:
    """A dict in place of a model or of tools can build a graph, but not the application's."""
    return "conf" in name or "Config" in annotation or not _PARTS.search(f"{name} {annotation}")


def spelled(arguments: Mapping[str, Any]) -> str:
    """For a written test, whose fixture is `recorded`. No stored value goes into its source."""
    config = f'{{"configurable": {_RECORDED}, "metadata": {_RECORDED}}}'
    return ", ".join(
        f"{name}={config if isinstance(value, dict) else repr(value)}" for name, value in arguments.items()
    )
