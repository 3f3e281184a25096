"""What is seen of a frame without stopping it: its locals, how its call ends, and a loop on one line."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from .values import raise_if_signalled

MISSES_LOOPS = sys.version_info >= (3, 13)  # there debugpy does not report a jump back within a line
_MONITORING: Any = getattr(sys, "monitoring", None)
_RETURN_VALUE = dis.opmap["RETURN_VALUE"]
_YIELD_VALUE = dis.opmap["YIELD_VALUE"]
_YIELD_FROM = dis.opmap.get("YIELD_FROM")  # before Python 3.11, where an await waits just before it
_RERAISES = {dis.opmap.get(name) for name in ("RERAISE", "END_FINALLY")}
_CLEANUP = bytes([dis.opmap["RERAISE"], 1]) if sys.version_info >= (3, 11) else None  # of an exception not in exc_info
_UNSHARED = 3  # references to a frame's copy of its locals: the frame's, ours, and that of `getrefcount`
_SPARE_TOOL_IDS = (4, 3)  # Python gives the others to debuggers, coverage, profilers and optimizers


def locals_of(frame: types.FrameType) -> dict[str, Any]:
    """Before Python 3.13 the frame keeps a copy, which would hold on to what the function lets go of, such as a file.

    It is emptied unless the program has it too, from `locals()`. Before 3.11 that would empty the frame itself.
    """
    kept = frame.f_locals
    names = dict(kept)
    code = frame.f_code
    ctypes = sys.modules.get("ctypes")  # debugpy has imported it, if this Python has it
    is_a_copy = (3, 11) <= sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED
    if is_a_copy and sys.getrefcount(kept) == _UNSHARED and ctypes:
        # Tracing writes back a copy that is marked as read, and unbinds what it lacks. This call takes the mark off.
        unmark = functools.partial(ctypes.pythonapi.PyFrame_LocalsToFast, ctypes.py_object(frame), 0)
        unmark()
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            kept.pop(name, None)
        unmark()  # another thread may have read it meanwhile
    return names


class Returns:
    def __init__(self) -> None:
        self.open: dict[types.FrameType, list[Callable[[Any, BaseException | None], None]]] = {}

    def follow(self, frame: types.FrameType, on_end: Callable[[Any, BaseException | None], None]) -> None:
        """`on_end` gets what the call returned, or else what it raised."""
        is_new = frame not in self.open
        self.open.setdefault(frame, []).append(on_end)
        if _MONITORING is not None:
            _listen("PY_RETURN", self._on_return, frame.f_code)
            _listen("PY_UNWIND", self._on_unwind, None)
        elif is_new:
            _Tracer(self, frame, None).stand_in_front()

    def end(self, frame: types.FrameType, value: Any, error: BaseException | None) -> None:
        try:
            for on_end in self.open.pop(frame, ()):
                on_end(value, error)
        except Exception as failure:  # ours would be raised in the program
            raise_if_signalled(failure)

    def _on_return(self, code: types.CodeType, offset: int, value: Any) -> None:
        self.end(sys._getframe(1), value, None)

    def _on_unwind(self, code: types.CodeType, offset: int, error: BaseException) -> None:
        self.end(sys._getframe(1), None, error)


def is_unwinding(frame: types.FrameType) -> bool:
    """Of a frame that is being left. Before Python 3.12, debugpy takes that for a return of None."""
    return _MONITORING is None and frame.f_code.co_code[frame.f_lasti] not in (_RETURN_VALUE, _YIELD_VALUE)


def is_untraced() -> bool:
    """An exception in a trace function turns tracing off. Older releases of debugpy trace on Python 3.12 too."""
    is_monitored = _MONITORING is not None and _MONITORING.get_tool(_MONITORING.DEBUGGER_ID)
    return not is_monitored and sys.gettrace() is None


def follow_loops(code: types.CodeType, on_jump: Callable[[types.CodeType, int, int], Any]) -> None:
    _listen("JUMP", on_jump, code)


def is_loop_on_one_line(code: types.CodeType, source: int, target: int) -> bool:
    lines = {line for start, end, line in code.co_lines() if start <= source < end or start <= target < end}
    return target < source and len(lines) == 1


def _listen(name: str, callback: Callable[..., Any], code: types.CodeType | None) -> None:
    event = getattr(_MONITORING.events, name)
    _MONITORING.register_callback(_tool(), event, callback)
    if code is None:
        _MONITORING.set_events(_tool(), event)
    else:
        _MONITORING.set_local_events(_tool(), code, _MONITORING.get_local_events(_tool(), code) | event)


@functools.lru_cache(maxsize=1)
def _tool() -> int:
    tool = next(tool for tool in _SPARE_TOOL_IDS if _MONITORING.get_tool(tool) is None)
    _MONITORING.use_tool_id(tool, "agent-debug")
    return tool


class _Tracer:
    """Before Python 3.12 a frame has one trace function, and debugpy needs it too. This one passes all events on.

    debugpy's takes the frame back after a breakpoint and after each await. That drops the only reference to this one,
    which then steps in front of it again.
    """

    def __init__(self, returns: Returns, frame: types.FrameType, error: BaseException | None) -> None:
        self.returns = returns
        self.frame: Any = frame
        self.error = error  # the latest in this frame
        self.has_just_raised = False
        self.debuggers_trace = frame.f_trace

    def stand_in_front(self) -> None:
        self.frame.f_trace = self

    def __del__(self) -> None:
        try:
            if self.frame in self.returns.open and not sys.is_finalizing():
                _Tracer(self.returns, self.frame, self.error).stand_in_front()
        except BaseException as error:  # a signal handler's, which Python would drop here
            if self.frame:
                self.frame.f_trace = functools.partial(_raise, error)

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> _Tracer:
        if event == "opcode":
            self._on_instruction(frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2])
            return self
        if self.debuggers_trace:
            self.debuggers_trace = self.debuggers_trace(frame, event, argument) or self.debuggers_trace
        if event == "return":
            self._on_leaving(argument)
        if frame not in self.returns.open:  # a cycle would keep the call's files open and its objects alive
            self.frame = self.error = None
            return self
        is_coroutine = frame.f_code.co_flags & inspect.CO_COROUTINE
        # An await that ends is reported as a StopIteration.
        self.has_just_raised = event == "exception" and not (is_coroutine and argument[0] is StopIteration)
        _, handled, trace = sys.exc_info()
        is_handling = bool(trace and trace.tb_frame is frame)
        if self.has_just_raised:
            self.error = argument[1]
        elif is_handling:  # raising it again is not reported
            self.error = handled
        frame.f_trace_opcodes = self.has_just_raised or is_handling
        return self

    def _on_instruction(self, instruction: bytes) -> None:
        """A `finally` block may catch another exception, and then raise its own again with no line between."""
        if instruction[0] in _RERAISES and instruction != _CLEANUP:
            self.error = sys.exc_info()[1] or self.error

    def _on_leaving(self, value: Any) -> None:
        code = self.frame.f_code.co_code
        this = code[self.frame.f_lasti]
        following = code[min(self.frame.f_lasti + 2, len(code) - 2)]
        is_suspended = not self.has_just_raised and (this == _YIELD_VALUE or following == _YIELD_FROM)
        if this == _RETURN_VALUE:
            self.returns.end(self.frame, value, None)
        elif not is_suspended:
            self.returns.end(self.frame, value, self.error if value is None else None)


def _raise(error: BaseException, *_: Any) -> None:
    raise error
