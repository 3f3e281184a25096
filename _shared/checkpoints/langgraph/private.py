"""Every private name of LangGraph's that we rely on. tests/shared/test_langgraph_private.py fails when one moves."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

SNAPSHOT_CLASS = "langgraph.checkpoint.serde.types._DeltaSnapshot"


def without_imports(serializer: Any, ext_hook: Callable[..., Any], json_hook: Callable[..., Any]) -> Any:
    """A copy of a serializer that builds no stored class, or None if it has no hooks through which to do that.

    Stricter than `allowed_msgpack_modules=None`, which loses class names, unmasks secrets, and is new in 4.0.
    """

    def replace_hooks(inner: Any) -> None:
        inner._unpack_ext_hook = ext_hook
        inner._reviver = json_hook
        inner.pickle_fallback = False

    return _changed_copy(serializer, replace_hooks)


def screened(
    serializer: Any, extension: Callable[[int, bytes], bytes], json_object: Callable[[Any], Any], *, may_unpickle: bool
) -> Any:
    """A copy of a serializer whose own hooks get only what these two make of a stored object. None as above."""

    def wrap_hooks(inner: Any) -> None:
        build, revive = inner._unpack_ext_hook, inner._reviver
        inner._unpack_ext_hook = lambda code, data: build(code, extension(code, data))
        inner._reviver = lambda fields: revive(json_object(fields))
        inner.pickle_fallback = may_unpickle and getattr(inner, "pickle_fallback", False)

    return _changed_copy(serializer, wrap_hooks)


def _changed_copy(serializer: Any, change: Callable[[Any], None]) -> Any:
    """The hooks may be those of a serializer inside it, as with encryption or the user's own wrapper."""
    copied = copy.copy(serializer)
    if hasattr(serializer, "_unpack_ext_hook"):
        change(copied)
        return copied
    names = (name for name in dir(serializer) if not isinstance(getattr(type(serializer), name, None), property))
    parts = ((name, getattr(serializer, name, None)) for name in names if not name.startswith("__"))
    inner = {name: _changed_copy(part, change) for name, part in parts if hasattr(part, "loads_typed")}
    for name in filter(inner.get, inner):
        setattr(copied, name, inner[name])
    return copied if any(inner.values()) else None


def guard_metadata(saver: Any) -> None:
    """Older savers decode metadata with a second serializer, which imports the classes that it names."""
    if hasattr(saver, "jsonplus_serde"):
        saver.jsonplus_serde = copy.copy(saver.jsonplus_serde)
        saver.jsonplus_serde._reviver = lambda fields: fields


def skip_sqlite_setup(saver: Any, *, has_task_path: bool) -> None:
    """SqliteSaver otherwise migrates the file on its first read."""
    saver.is_setup = True
    saver._has_task_path = has_task_path


def messages_reducer() -> Callable[[Any, Any], Any]:
    from langgraph.graph import message

    reducer: Callable[[Any, Any], Any] = message._messages_delta_reducer
    return reducer


def unwritten(channel: Any) -> Any:
    """A fresh channel of the same kind, as the runtime makes one for a key that has no stored value."""
    from langgraph.channels import base

    return channel.from_checkpoint(vars(base)["MISSING"])


def without_routers(graph: Any) -> Any:
    """A copy with no conditional edges. `update_state` would call those of its node, and they may call a model."""
    from langgraph.pregel._write import ChannelWrite

    nodes = {
        name: node.copy({"writers": [writer for writer in node.writers if isinstance(writer, ChannelWrite)]})
        for name, node in graph.nodes.items()
    }
    return graph.copy({"nodes": nodes})


def managed_value(manager: Any) -> Any:
    """What a key that the runtime fills in itself, such as `RemainingSteps`, holds early in a run."""
    return manager.get(SimpleNamespace(step=0, stop=25))
