"""What a breakpoint does when debugpy reaches it: stop, log, or send the values that are watched.

It stays in the program for the session, and `Breakpoints.hit` stands in for each breakpoint's condition.
"""

from __future__ import annotations

import ast
import atexit
import contextlib
import inspect
import itertools
import json
import os
import sys
import threading
import types
from collections.abc import Callable
from json import dumps  # by name, since a test may replace a module's functions with mocks
from os import fstat, getpid, write
from os import open as open_descriptor
from typing import Any

from .following import MISSES_LOOPS, Returns, follow_loops, is_loop_on_one_line, is_untraced, is_unwinding, locals_of
from .lines import NoCode, Source, Spot, imported_instead_of, is_a_run, is_in_a_comprehension, is_nested
from .objects import (
    decide_breakpoints,
    filter_exceptions,
    keep,
    programs_frame,
    release_forked_children,
    say,
    skip_steps,
)
from .values import LONGEST_TEXT, by_fields, in_full, preview, raise_if_signalled

_FAILED = "\x15"  # these two are the marks of a log record
_SEPARATOR = "\x1f"
_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_UNTRACED = (
    "the debugger was turned off by a RecursionError, an exception from a signal handler or the program's own "
    "sys.settrace, so any later hits are missing"
)
_AT_EXIT = "other threads were running as the main one ended, so hits in atexit handlers are not seen"
_OTHER_COPY = "the program imported {} from {}, not from {}"
_PER_ELEMENT = (
    "line {} is hit for each element, since an expression names a variable of its comprehension or lambda; "
    "an element that raises, or ends a generator early, is missing"
)


def install(exception_name: str | None, pipe: str | None, is_launched: bool) -> None:
    """`pipe` takes the watched values. Unlike debugpy's output, it loses none when the program dies."""
    breakpoints = Breakpoints(_Pipe(pipe) if pipe else None)
    keep(breakpoints)
    release_forked_children()
    if is_launched and sys.version_info >= (3, 9):
        vars(threading)["_register_atexit"](_on_exit, breakpoints, getpid())
    skip_steps(is_in_a_comprehension)
    decide_breakpoints(breakpoints.hit, breakpoints.hit_without_stopping)
    filter_exceptions(lambda kind: exception_name is None or _is_called(exception_name, kind))


def _on_exit(breakpoints: Breakpoints, pid: int) -> None:
    """debugpy leaves the main thread after this, so the `atexit` handlers run now, unless another thread could tell."""
    if getpid() != pid:  # a child of multiprocessing comes here too, and must not run its parent's handlers
        return
    is_alone = threading.enumerate() == [threading.main_thread()]
    breakpoints.say_what_was_missed(sees_atexit=is_alone)
    if is_alone:
        with contextlib.suppress(BaseException):  # Python 3.9 prints a handler's exception, and raises it too
            atexit._run_exitfuncs()


class _Point:
    def __init__(self, wanted: dict[str, Any], spot: Spot) -> None:
        self.wanted = wanted
        self.spot = spot
        self.hits = itertools.count(1)
        self.condition = wanted["condition"] and _compiled(wanted["condition"])
        self.expressions = {text: _compiled(text) for text in wanted["expressions"] or ()}
        trees = [ast.parse(text.strip()) for text in filter(None, (wanted["condition"], *self.expressions))]
        used = {name for tree in trees for name in _free_names(tree)}
        self.nested_names = used & spot.nested_names
        self.stops = wanted["expressions"] is None and not wanted["log"]
        self.was_reached = False
        self.has_complained = False
        self.looping: set[types.FrameType] = set()  # open calls of a function that begins with a loop

    def is_reached(self, frame: types.FrameType) -> bool:
        if frame.f_lineno != self.spot.line:
            return False
        if self.nested_names:
            return is_nested(frame) and self.nested_names <= locals_of(frame).keys()
        return is_a_run(self.spot, frame)

    def is_wanted(self, names: dict[str, Any]) -> bool:
        try:
            if self.condition and not eval(self.condition, names):
                return False
        except Exception as error:
            raise_if_signalled(error)
            if not self.has_complained:
                say(f"the condition {self.wanted['condition']} failed, and such hits do not count: {_error(error)}")
            self.has_complained = True
            return False
        return self.wanted["hit_count"] in (None, next(self.hits))


class _Pipe:
    def __init__(self, path: str) -> None:
        self._path = path
        self._pid = getpid()
        self._lock = threading.RLock()
        self._descriptor = open_descriptor(path, os.O_RDWR)
        self._identity = self._opened()

    def send(self, record: dict[str, Any]) -> None:
        if getpid() != self._pid:
            return
        data = f"{dumps(record)}\n".encode()
        with self._lock:
            if self._opened() != self._identity:  # the program has closed it, and may have a file there now
                self._descriptor = open_descriptor(self._path, os.O_RDWR)
            while data:
                data = data[write(self._descriptor, data) :]

    def _opened(self) -> tuple[int, int] | None:
        try:
            found = fstat(self._descriptor)
        except OSError as error:
            raise_if_signalled(error)
            return None
        return found.st_dev, found.st_ino


class Breakpoints:
    def __init__(self, pipe: _Pipe | None) -> None:
        self._pipe = pipe
        self._conditions: dict[str, str] = {}  # the path for which each stands
        self._points: dict[str, list[_Point]] = {}
        self._paths: dict[types.CodeType, str] = {}  # as the session names them
        self._calls = itertools.count()
        self._returns = Returns()

    def set(self, path: str, wanted: list[dict[str, Any]]) -> str:
        """Replaces a file's. For each, the line that it goes on and its condition, or else a message."""
        condition = ascii(f"agent-debug {path}")
        self._conditions[condition] = path
        points = []
        answers: list[dict[str, Any]] = []
        source = None
        for each in wanted:
            try:
                source = source or Source(path)
                point = _Point(each, source.spot(each["line"]))
            except NoCode as error:
                answers.append({"message": str(error)})
            except (OSError, SyntaxError, ValueError) as error:
                answers.append({"message": _error(error)})
            else:
                points.append(point)
                answers.append({"line": point.spot.line, "condition": condition})
                if point.nested_names and each["expressions"] is not None:
                    say(_PER_ELEMENT.format(point.spot.line))
                elif point.nested_names and MISSES_LOOPS:
                    say(f"from Python 3.13 only watch sees the elements of a comprehension on line {point.spot.line}")
        self._points[path] = points
        return json.dumps(answers)

    def hit(self, condition: str, frame: types.FrameType) -> bool | None:
        """Whether to stop. None for the breakpoint of a later client."""
        path = self._conditions.get(condition)
        if path is None:
            return None
        if MISSES_LOOPS and self._pipe:
            self._paths[frame.f_code] = path
            follow_loops(frame.f_code, self._on_jump)
        return self._reach(self._points[path], frame)

    def hit_without_stopping(self, frame: types.FrameType) -> None:
        points = self._points.get(os.path.realpath(frame.f_code.co_filename), ())
        self._reach([point for point in points if not point.stops], frame)

    def has_raised(self, function: str) -> str:
        """After a step out of it, while its frame is still on this thread's stack."""
        frame = programs_frame(sys._getframe(2))
        return json.dumps(frame.f_code.co_name == function and is_unwinding(frame))

    def say_what_was_missed(self, sees_atexit: bool) -> None:
        if is_untraced():
            say(_UNTRACED)
        for path, points in list(self._points.items()):
            unreached = [point for point in points if not point.was_reached]
            copy = imported_instead_of(path) if unreached else None
            if copy:
                say(_OTHER_COPY.format(*copy, path))
            elif unreached and self._pipe and not sees_atexit:
                say(_AT_EXIT)

    def _on_jump(self, code: types.CodeType, source: int, target: int) -> Any:
        if not is_loop_on_one_line(code, source, target):
            return vars(sys)["monitoring"].DISABLE
        return self._reach(self._points[self._paths[code]], sys._getframe(1))

    def _reach(self, points: list[_Point], frame: types.FrameType) -> bool:
        stops = False
        for point in points:
            try:
                stops |= self._act(point, frame)
            except Exception as error:  # ours would be raised in the program
                raise_if_signalled(error)
                say(f"a hit on line {point.spot.line} is missing, since reading it raised {type(error).__name__}")
        return stops

    def _act(self, point: _Point, frame: types.FrameType) -> bool:
        if not point.is_reached(frame) or self._has_looped(point, frame):
            return False
        point.was_reached = True
        names = _names_in(frame)
        if not point.is_wanted(names):
            return False
        if self._pipe and point.wanted["expressions"] is not None:
            self._watch(point, frame, names, self._pipe)
        elif point.wanted["log"]:
            say(point.wanted["log"].format(*(_logged(field, names) for field in point.wanted["fields"])))
        return point.stops

    def _has_looped(self, point: _Point, frame: types.FrameType) -> bool:
        """Back to its function's first line, within one call."""
        if frame in point.looping:
            return True
        if point.spot.function and point.spot.is_loop:
            point.looping.add(frame)
            self._returns.follow(frame, lambda *_: point.looping.remove(frame))
        return False

    def _watch(self, point: _Point, frame: types.FrameType, names: dict[str, Any], pipe: _Pipe) -> None:
        function = point.spot.function
        parameters = _parameters(frame.f_code) if function else []
        # In its own method, an object's `__repr__` may need a lock that is held, or fields that are not set yet.
        values = {name: _cell(names[name], by_fields if name == "self" else in_full) for name in parameters}
        for text, code in point.expressions.items():
            try:
                values[text] = _cell(eval(code, names))
            except Exception as error:
                raise_if_signalled(error)
                values[text] = {"text": _error(error), "is_error": True}
        record = {"point": point.wanted["number"], "function": function or "", "values": values}
        if not function:
            pipe.send(record)
        elif frame.f_code.co_flags & _GENERATORS:
            values["return"] = {"text": "<generator>"}
            pipe.send(record)
        else:
            call = next(self._calls)
            pipe.send({**record, "call": call})
            self._returns.follow(frame, lambda *ending: pipe.send({"call": call, "ending": _ending(*ending)}))


def _ending(value: Any, error: BaseException | None) -> dict[str, Any]:
    return _cell(value) if error is None else {"text": f"raised {_error(error)}", "is_error": True}


def _compiled(expression: str) -> types.CodeType:
    try:
        return compile(expression.strip(), "<agent-debug expression>", "eval", dont_inherit=True)
    except SyntaxError as error:
        raise NoCode(f"{expression} is not a Python expression: {error.msg}") from None


def _free_names(tree: ast.AST) -> set[str]:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    return {node.id for node in names} - bound


def _names_in(frame: types.FrameType) -> dict[str, Any]:
    """As one copy, which a comprehension in an expression can see, and an assignment in one cannot change."""
    caller = frame.f_back if frame.f_code.co_name.endswith("comp>") else None  # a comprehension is part of it
    around = _names_in(caller) if caller else frame.f_globals
    own = locals_of(frame)
    return {"locals": own.copy, **around, **own}


def _parameters(code: types.CodeType) -> list[str]:
    arguments = inspect.getargs(code)
    return [*arguments.args, *filter(None, (arguments.varargs, arguments.varkw))]


def _cell(value: Any, as_text: Callable[[Any], str] = in_full) -> dict[str, Any]:
    """The digest tells long values apart that differ only past the cut."""
    text = as_text(value)
    return {"text": text[:LONGEST_TEXT], "type": type(value).__name__, "length": len(text), "digest": hash(text)}


def _logged(field: str, names: dict[str, Any]) -> str:
    """A field is an expression, perhaps with an f-string's `=`, `!r` or format."""
    try:
        try:
            code = _compiled(field)
        except NoCode:
            code = compile("f'''{" + field + "}'''", "<agent-debug expression>", "eval", dont_inherit=True)
        return str(eval(code, names))[:LONGEST_TEXT].replace(_SEPARATOR, " ")
    except Exception as error:
        raise_if_signalled(error)
        return _FAILED + _error(error)


def _error(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception as failure:
        raise_if_signalled(failure)
        text = preview(error.args)
    return f"{type(error).__name__}: {text}"[:LONGEST_TEXT] if text else type(error).__name__


def _is_called(name: str, kind: type) -> bool:
    """Itself or a base class: by its own name, or by one that a module gives it, such as `json.JSONDecodeError`."""
    module, _, last = name.rpartition(".")
    exported = getattr(sys.modules.get(module or "builtins"), "__dict__", {}).get(last)
    return any(
        base is exported or f".{base.__module__}.{base.__qualname__}".endswith(f".{name}") for base in kind.__mro__
    )
