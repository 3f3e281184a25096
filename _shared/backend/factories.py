"""What a function that builds a graph is given, as LangGraph's server gives it."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..display.text import listed
from ..errors import WrongCall

_ATTACHED = ("checkpointer", "saver", "store")
_PARTS = re.compile("llm|model|tool|prompt|agent|node|Chat|Runnable")


class _Reading:
    """The `ServerRuntime` of a server that only reads a thread, for which a factory need open no connection."""

    access_context = "threads.read"
    execution_runtime = None
    user = None

    def __init__(self) -> None:
        from langgraph.store.memory import InMemoryStore

        self.store = InMemoryStore()

    def ensure_user(self) -> None:
        raise PermissionError("no user is signed in: name a graph that needs none")

    def __repr__(self) -> str:
        return 'SimpleNamespace(access_context="threads.read", execution_runtime=None, user=None, store=None)'


_GIVEN: dict[str, Callable[[], Any]] = {
    "attached": lambda: None,
    "runtime": _Reading,
    "config": lambda: {"configurable": {}},
}


def arguments_for(factory: Callable[..., Any]) -> dict[str, Any]:
    """A config and a runtime for a factory that takes them, and None for a checkpointer or a store."""
    required = {
        name: "" if parameter.annotation is parameter.empty else str(parameter.annotation)
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    roles = roles_of(required)
    if missing := [name for name in required if name not in roles]:
        called = getattr(factory, "__name__", "the function")
        example = ", ".join(f"{name}=..." for name in missing)
        raise WrongCall(
            f"{called} needs {listed(missing)}, which only your application can give",
            f"add `def for_debugging(): return {called}({example})` beside it, with what the application passes, "
            "and name that function instead",
        )
    return {name: _GIVEN[role]() for name, role in roles.items()}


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
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())
