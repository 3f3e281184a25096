"""What debugpy does not offer: pages of a large container, what an object holds, a say in where it stops, and more.

Evaluating the user's expression again could have side effects,
so objects are found by their references, through private names of debugpy's that only this file uses.
"""

from __future__ import annotations

import functools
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
    _debugger().set_use_libraries_filter(False)


def keep(resident: object) -> None:
    """Where later expressions find it, and the program does not."""
    vars(sys.modules["pydevd"])["agent_debug"] = resident


def say(text: str) -> None:
    """To the session, apart from the program's own output. A forked child has no session."""
    debugger = _debugger()
    if debugger and debugger.writer:
        debugger.writer.add_command(debugger.cmd_factory.make_warning_message(text))


def is_debuggers(path: str) -> bool:
    return "/debugpy/" in path or "pydevd" in path or path.startswith("<agent-debug")


def programs_frame(frame: types.FrameType) -> types.FrameType:
    """The one that debugpy was called from."""
    while frame.f_back and is_debuggers(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def skip_steps(is_skipped: Callable[[types.FrameType], bool]) -> None:
    """A step goes on past such a place. debugpy stops in two calls: it marks the thread, and then it waits."""
    debugger = _debugger()
    commands = vars(sys.modules["_pydevd_bundle.pydevd_comm_constants"])
    steps = {number for name, number in commands.items() if name.startswith(("CMD_STEP_OVER", "CMD_STEP_INTO"))}
    skipping = set()

    def set_suspend(thread: threading.Thread, stop_reason: int, *arguments: Any, **options: Any) -> None:
        if stop_reason in steps and is_skipped(programs_frame(sys._getframe())):
            skipping.add(thread)
        else:
            type(debugger).set_suspend(debugger, thread, stop_reason, *arguments, **options)

    def do_wait_suspend(thread: threading.Thread, *arguments: Any, **options: Any) -> None:
        if thread in skipping:
            skipping.remove(thread)
        else:
            type(debugger).do_wait_suspend(debugger, thread, *arguments, **options)

    vars(debugger).update(set_suspend=set_suspend, do_wait_suspend=do_wait_suspend)


def decide_breakpoints(
    stops_at: Callable[[str, types.FrameType], bool | None], on_skipped: Callable[[types.FrameType], None]
) -> None:
    """`stops_at` is given a condition, and gives None if it is not ours. Call this after `skip_steps`.

    debugpy would drop what a signal handler raises while it evaluates a condition. And it skips the breakpoint of a
    line at which a thread waits for another's stop: that is for `on_skipped`.
    """
    debugger = _debugger()
    wait = debugger.do_wait_suspend
    is_suspended = sys.modules["_pydevd_bundle.pydevd_constants"].STATE_SUSPEND
    for_another = sys.modules["_pydevd_bundle.pydevd_comm_constants"].CMD_THREAD_SUSPEND
    decided = set()  # frames that are about to wait, though their breakpoint was not skipped

    def handle_breakpoint_condition(state: Any, breakpoint: Any, frame: types.FrameType) -> Any:
        stops = stops_at(breakpoint.condition, frame)
        if state.pydev_state == is_suspended:
            decided.add(frame)
        if stops is None:
            return type(debugger).handle_breakpoint_condition(debugger, state, breakpoint, frame)
        return stops

    def do_wait_suspend(thread: Any, frame: types.FrameType, event: str, *arguments: Any, **options: Any) -> None:
        was_skipped = event == "line" and getattr(thread, "stop_reason", None) == for_another and frame not in decided
        decided.discard(frame)
        wait(thread, frame, event, *arguments, **options)
        if was_skipped:
            on_skipped(frame)

    vars(debugger).update(handle_breakpoint_condition=handle_breakpoint_condition, do_wait_suspend=do_wait_suspend)


def filter_exceptions(is_wanted: Callable[[type], bool]) -> None:
    """Of those that are raised, it stops on the wanted ones, and not again in each frame that they pass through.

    debugpy's own filter knows no subclass of a class that is not imported yet.
    """
    debugger = _debugger()
    find = sys.modules["_pydevd_bundle.pydevd_breakpoints"].get_exception_breakpoint

    def get_exception_breakpoint(kind: type, breakpoints: Any) -> Any:
        is_unwanted = breakpoints is debugger.break_on_caught_exceptions and not is_wanted(kind)
        return None if is_unwanted else find(kind, breakpoints)

    def exclude_exception_by_filter(breakpoint: Any, trace: Any) -> bool:
        is_excluded = functools.partial(type(debugger).exclude_exception_by_filter, debugger, breakpoint)
        is_passing = trace and trace.tb_frame is programs_frame(sys._getframe())
        deeper = trace.tb_next if is_passing and breakpoint in debugger.break_on_caught_exceptions.values() else None
        while deeper and is_excluded(deeper):
            deeper = deeper.tb_next
        return bool(deeper or is_excluded(trace))

    vars(debugger).update(
        get_exception_breakpoint=get_exception_breakpoint, exclude_exception_by_filter=exclude_exception_by_filter
    )


def restore() -> None:
    """Undoes `skip_steps`, `decide_breakpoints` and `filter_exceptions`."""
    debugger = _debugger()
    for name in ("set_suspend", "do_wait_suspend", "handle_breakpoint_condition", "exclude_exception_by_filter"):
        vars(debugger).pop(name, None)
    debugger.get_exception_breakpoint = sys.modules["_pydevd_bundle.pydevd_breakpoints"].get_exception_breakpoint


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
    debugger = _debugger()
    thread = threading.current_thread()
    state = debugger.set_additional_thread_info(thread)
    state.is_tracing += 1
    try:
        debugger.stop_on_unhandled_exception(debugger, thread, state, (type(error), error, error.__traceback__))
    finally:
        state.is_tracing -= 1


def _debugger() -> Any:
    return sys.modules["pydevd"].get_global_debugger()


def _brief(value: Any) -> str:
    if type(value) in _BRIEF:
        is_long = isinstance(value, (str, bytes)) and len(value) > 60
        return f"<{type(value).__name__} of {len(value)}>" if is_long else repr(value)
    return f"<{type(value).__name__}{f' of {len(value)}' if type(value) in (list, dict, set, tuple) else ''}>"


def _object(reference: int) -> Any:
    schema = sys.modules["_pydevd_bundle._debug_adapter.pydevd_base_schema"].BaseSchema
    frames = _debugger().suspended_frames_manager
    return frames.get_variable(schema._translate_id_from_dap(reference)).value
