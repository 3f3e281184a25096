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
    hardened = copy.copy(serializer)
    if hasattr(serializer, "_unpack_ext_hook"):
        hardened._unpack_ext_hook = ext_hook
        hardened._reviver = json_hook
        hardened.pickle_fallback = False
        return hardened
    if hasattr(serializer, "serde") and (inner := without_imports(serializer.serde, ext_hook, json_hook)) is not None:
        hardened.serde = inner  # encryption, or the user's own wrapper
        return hardened
    return None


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


def managed_value(manager: Any) -> Any:
    """What a key that the runtime fills in itself, such as `RemainingSteps`, holds early in a run."""
    return manager.get(SimpleNamespace(step=0, stop=25))
