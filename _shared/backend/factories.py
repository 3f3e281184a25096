"""What a function that builds a graph is given, as LangGraph's server gives it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

_ATTACHED = ("checkpointer", "saver", "store")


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


def arguments_for(factory: Callable[..., Any]) -> dict[str, Any]:
    """A config and a runtime for a factory that takes them, and None for a checkpointer or a store."""
    arguments: dict[str, Any] = {}
    has_config = False
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.default is not parameter.empty or parameter.kind in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            continue
        if name in _ATTACHED:
            arguments[name] = None
        elif "Runtime" in str(parameter.annotation) or name == "runtime":
            arguments[name] = _Reading()
        elif not has_config:
            arguments[name] = {"configurable": {}}
            has_config = True
    return arguments


def spelled(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())
