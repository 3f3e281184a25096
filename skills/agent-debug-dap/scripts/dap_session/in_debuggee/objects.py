"""What debugpy does not offer: pages of a large container, what an object holds, and free child processes.

Evaluating the user's expression again could have side effects,
so objects are found by their references, through private names of debugpy's that only this file uses.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

_BRIEF = (str, bytes, int, float, bool, type(None))
_ROUTINES = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType, staticmethod, classmethod)


def page(reference: int, start: int, stop: int) -> Any:
    found = _object(reference)
    if isinstance(found, dict):
        return dict(itertools.islice(found.items(), start, stop))
    return list(itertools.islice(found, start, stop))


def survey(*references: int) -> str:
    """For each object: whether it has contents, and a preview if its repr is only an address. Runs none of its code."""
    answers = []
    for found in map(_object, references):
        kind: Any = type(found)
        fields = found.__dict__ if "__dict__" in dir(kind) and not isinstance(found, type) else {}
        members = [member for base in kind.__mro__ for name, member in vars(base).items() if not name.startswith("__")]
        has_contents = (
            fields or hasattr(kind, "__len__") or any(not isinstance(member, _ROUTINES) for member in members)
        )
        shown = ", ".join(f"{name}={_brief(value)}" for name, value in itertools.islice(fields.items(), 8))
        is_bare = kind.__repr__ is object.__repr__ and fields
        answers.append(
            [bool(has_contents), f"{kind.__name__}({shown}{', ...' * (len(fields) > 8)})" if is_bare else None]
        )
    return json.dumps(answers)


def release_forked_children() -> None:
    """A forked child would stop at our breakpoints and answer on its parent's connection."""

    def release() -> None:
        sys.modules["pydevd"].settrace_forked(setup_tracing=False)
        threading.settrace(None)
        sys.settrace(None)
        monitoring = getattr(sys, "monitoring", None)
        if monitoring:
            for event in filter(None, vars(monitoring.events).values()):
                monitoring.register_callback(monitoring.DEBUGGER_ID, event, None)

    os.register_at_fork(after_in_child=release)


def enter_libraries() -> None:
    """As `justMyCode: false`, which a request can set only at the start."""
    sys.modules["pydevd"].get_global_debugger().set_use_libraries_filter(False)


def withdraw_pause() -> None:
    sys.modules["_pydevd_bundle.pydevd_thread_lifecycle"].resume_threads("*")


def read_input_from(path: str) -> None:
    with open(path, "rb") as file:
        os.dup2(file.fileno(), 0)


def adapter_id(thread: threading.Thread) -> int:
    schema = sys.modules["_pydevd_bundle._debug_adapter.pydevd_base_schema"].BaseSchema
    return int(schema._translate_id_to_dap(sys.modules["_pydevd_bundle.pydevd_constants"].get_thread_id(thread)))


def debuggers_thread(job: Callable[[], None]) -> threading.Thread:
    """One that debugpy neither traces nor lists."""
    thread = threading.Thread(target=job, daemon=True)
    vars(thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
    return thread


def stop_on(error: BaseException) -> None:
    """As if a test's failure were uncaught. Older releases of debugpy have no public way."""
    debugpy = sys.modules["debugpy"]
    if hasattr(debugpy, "trigger_exception_handler"):
        debugpy.trigger_exception_handler(error)
        return
    debugger = sys.modules["pydevd"].get_global_debugger()
    thread = threading.current_thread()
    state = debugger.set_additional_thread_info(thread)
    state.is_tracing += 1
    try:
        debugger.stop_on_unhandled_exception(debugger, thread, state, (type(error), error, error.__traceback__))
    finally:
        state.is_tracing -= 1


def _brief(value: Any) -> str:
    if type(value) in _BRIEF:
        is_long = isinstance(value, (str, bytes)) and len(value) > 60
        return f"<{type(value).__name__} of {len(value)}>" if is_long else repr(value)
    return f"<{type(value).__name__}{f' of {len(value)}' if type(value) in (list, dict, set, tuple) else ''}>"


def _object(reference: int) -> Any:
    schema = sys.modules["_pydevd_bundle._debug_adapter.pydevd_base_schema"].BaseSchema
    frames = sys.modules["pydevd"].get_global_debugger().suspended_frames_manager
    return frames.get_variable(schema._translate_id_from_dap(reference)).value
