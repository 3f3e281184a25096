"""What a breakpoint does when debugpy reaches it: stop, log, or send the values that are watched.

It stays in the program for the session, and each breakpoint has a call of `Breakpoints.hit` for its condition.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import json
import os
import sys
import threading
import types
from json import dumps  # by name, since a test may replace a module's functions with mocks
from os import close, getpid, write
from os import open as open_descriptor
from typing import Any

from .following import MISSES_LOOPS, Returns, follow_loops, is_loop_on_one_line
from .lines import NoCode, Source, Spot, is_a_run, is_in_a_comprehension, is_nested
from .objects import filter_exceptions, keep, programs_frame, say, skip_steps
from .values import in_full, preview

_LONGEST_VALUE = 4500  # the server masks it, then cuts it
_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_PER_ELEMENT = (
    "line {} is hit for each element, since an expression names a variable of its comprehension or lambda; "
    "an element that raises, or ends a generator early, is missing"
)


def install(exception_name: str | None, pipe: str | None) -> None:
    """`pipe` takes the watched values. Unlike debugpy's output, it loses none when the program dies."""
    keep(Breakpoints(pipe))
    skip_steps(is_in_a_comprehension)
    filter_exceptions(lambda kind: exception_name is None or _is_called(exception_name, kind))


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
        self.has_complained = False

    def is_reached(self, frame: types.FrameType) -> bool:
        if frame.f_lineno != self.spot.line:
            return False
        if self.nested_names:
            return is_nested(frame) and all(name in frame.f_locals for name in self.nested_names)
        return is_a_run(self.spot, frame)

    def is_wanted(self, names: dict[str, Any]) -> bool:
        try:
            if self.condition and not eval(self.condition, names):
                return False
        except Exception as error:
            if not self.has_complained:
                say(f"the condition {self.wanted['condition']} failed, and such hits do not count: {_error(error)}")
            self.has_complained = True
            return False
        return self.wanted["hit_count"] in (None, next(self.hits))


class Breakpoints:
    def __init__(self, pipe: str | None) -> None:
        self._pipe = pipe
        self._pid = getpid()
        self._lock = threading.RLock()
        self._points: dict[str, list[_Point]] = {}
        self._paths: dict[types.CodeType, str] = {}  # as the session names them
        self._calls = itertools.count()
        self._returns = Returns(self._on_end)

    def set(self, path: str, wanted: list[dict[str, Any]]) -> str:
        """Replaces a file's. For each, the line that it goes on or else a message."""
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
                answers.append({"line": point.spot.line})
                if point.nested_names and each["expressions"] is not None:
                    say(_PER_ELEMENT.format(point.spot.line))
                elif point.nested_names and MISSES_LOOPS:
                    say(f"from Python 3.13 only watch sees the elements of a comprehension on line {point.spot.line}")
        self._points[path] = points
        return json.dumps(answers)

    def hit(self, path: str) -> bool:
        """Whether to stop."""
        frame = programs_frame(sys._getframe(2))
        if MISSES_LOOPS and self._pipe:
            self._paths[frame.f_code] = path
            follow_loops(frame.f_code, self._on_jump)
        return self._reach(path, frame)

    def _on_jump(self, code: types.CodeType, source: int, target: int) -> Any:
        if not is_loop_on_one_line(code, source, target):
            return vars(sys)["monitoring"].DISABLE
        return self._reach(self._paths[code], sys._getframe(1))

    def _reach(self, path: str, frame: types.FrameType) -> bool:
        stops = False
        for point in self._points.get(path, ()):
            if not point.is_reached(frame):
                continue
            names = _names_in(frame)
            if not point.is_wanted(names):
                continue
            if point.wanted["expressions"] is not None:
                self._watch(point, frame, names)
            elif point.wanted["log"]:
                say(point.wanted["log"].format(*(_logged(field, names) for field in point.wanted["fields"])))
            else:
                stops = True
        return stops

    def _watch(self, point: _Point, frame: types.FrameType, names: dict[str, Any]) -> None:
        is_call = point.spot.function is not None
        if is_call and frame in self._returns.open:  # it begins with a loop
            return
        values = {name: _cell(names[name]) for name in _parameters(frame.f_code) if is_call and name in names}
        for text, code in point.expressions.items():
            try:
                values[text] = _cell(eval(code, names))
            except Exception as error:
                values[text] = {"text": _error(error), "is_error": True}
        record = {"point": point.wanted["number"], "values": values}
        if is_call and frame.f_code.co_flags & _GENERATORS:
            values["return"] = {"text": "<generator>"}
        elif is_call:
            record["call"] = next(self._calls)
            self._returns.follow(frame, record["call"])
        self._send(record)

    def _on_end(self, call: int, value: Any, error: BaseException | None) -> None:
        ending = _cell(value) if error is None else {"text": f"raised {_error(error)}", "is_error": True}
        self._send({"call": call, "ending": ending})

    def _send(self, record: dict[str, Any]) -> None:
        """The pipe is opened each time: a program may close descriptors, and give ours to a file."""
        if self._pipe is None or getpid() != self._pid:
            return
        data = f"{dumps(record)}\n".encode()
        with self._lock:
            descriptor = open_descriptor(self._pipe, os.O_WRONLY)
            try:
                while data:
                    data = data[write(descriptor, data) :]
            finally:
                close(descriptor)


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
    is_part_of_caller = frame.f_code.co_name.endswith("comp>") and frame.f_back
    around = _names_in(frame.f_back) if is_part_of_caller and frame.f_back else frame.f_globals
    return {**around, **frame.f_locals}


def _parameters(code: types.CodeType) -> list[str]:
    arguments = inspect.getargs(code)
    return [*arguments.args, *filter(None, (arguments.varargs, arguments.varkw))]


def _cell(value: Any) -> dict[str, Any]:
    """The digest tells long values apart that differ only past the cut."""
    text = in_full(value)
    return {"text": text[:_LONGEST_VALUE], "type": type(value).__name__, "length": len(text), "digest": hash(text)}


def _logged(field: str, names: dict[str, Any]) -> str:
    """A field is an expression, perhaps with an f-string's `=`, `!r` or format."""
    try:
        try:
            code = _compiled(field)
        except NoCode:
            code = compile("f'''{" + field + "}'''", "<agent-debug expression>", "eval", dont_inherit=True)
        return str(eval(code, names))[:_LONGEST_VALUE].replace("\x1f", " ")
    except Exception as error:
        return f"\x15{_error(error)}"


def _error(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = preview(error.args)
    return f"{type(error).__name__}: {text}"[:_LONGEST_VALUE] if text else type(error).__name__


def _is_called(name: str, kind: type) -> bool:
    """Itself or a base class: by its own name, or by one that a module gives it, such as `json.JSONDecodeError`."""
    module, _, last = name.rpartition(".")
    exported = getattr(sys.modules.get(module or "builtins"), "__dict__", {}).get(last)
    return any(
        base is exported or f".{base.__module__}.{base.__qualname__}".endswith(f".{name}") for base in kind.__mro__
    )
