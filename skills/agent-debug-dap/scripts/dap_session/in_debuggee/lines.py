"""Which line a breakpoint belongs on, and when that line really runs.

Python reports a line each time that it comes back to it: for every element of a comprehension, after each argument
that has a line of its own, and at the end of a `with`. A debugger takes each report for a hit.
"""

from __future__ import annotations

import ast
import dis
import functools
import os
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NAMELESS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>")
_ADDS_AN_ELEMENT = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_LEAVES = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


class NoCode(Exception):
    """A breakpoint cannot go there. It says why."""


class Spot(NamedTuple):
    line: int
    statement: range  # its lines. A `with` has those of its block too, and another block's header has not
    function: str | None = None  # the one whose start it is
    is_loop: bool = False  # at the start of a function, it is reached more than once in a call
    is_only_nested: bool = False  # only a comprehension or a lambda has code on the line
    nested_names: frozenset[str] = frozenset()  # that a comprehension or a lambda binds, within the line


class Source:
    """A file, as this interpreter compiles it."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            data = file.read()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._nodes: list[Any] = list(ast.walk(ast.parse(data, path)))
            self._codes = list(_codes_in(compile(data, path, "exec", dont_inherit=True)))
        self._texts = data.splitlines()
        self._with_code = sorted({line for code in self._codes for _, line in dis.findlinestarts(code) if line})

    def spot(self, line: int) -> Spot:
        """A line of a `def` stands for the function's start. One with no code moves on within its block."""
        for node in self._nodes:
            if isinstance(node, _FUNCTIONS) and (line == node.lineno or node.lineno < line < _first_line(node.body[0])):
                if self._is_blank(line):
                    break
                return self._start_of(node)
        line = self._line_with_code(line)
        named = (code for code in self._codes if code.co_name not in _NAMELESS)
        is_only_nested = not any(line == other for code in named for _, other in dis.findlinestarts(code))
        is_loop = any(isinstance(node, _LOOPS) and node.lineno == line for node in self._nodes)
        return Spot(line, self._statement_at(line), None, is_loop, is_only_nested, frozenset(self._nested_names(line)))

    def _start_of(self, node: Any) -> Spot:
        code = next((code for code in self._codes if _is_code_of(code, node)), None)
        if code is None:
            raise NoCode(f"{node.name} is never defined")
        lines = _lines_of(code)
        instructions = list(dis.get_instructions(code))
        preamble = _end_of_preamble(instructions)
        first = next(filter(None, (lines[each.offset] for each in instructions if each.offset > preamble)))
        is_loop = any(isinstance(part, ast.While) and part.lineno <= first <= _last_line(part) for part in node.body)
        return Spot(first, range(_first_line(node), _last_line(node) + 1), node.name, is_loop)

    def _line_with_code(self, line: int) -> int:
        if line in self._with_code:
            return line
        statement = self._statement_at(line)
        earlier = [other for other in self._with_code if other in statement]
        following = next((other for other in self._with_code if other > line), None)
        if earlier and following not in statement:  # a closing bracket, or the rest of a string
            return earlier[0]
        definitions = {_first_line(node) for node in self._nodes if isinstance(node, (*_FUNCTIONS, ast.ClassDef))}
        after = next((other for other in range(line, len(self._texts) + 1) if not self._is_blank(other)), line)
        if following is None or following in definitions or self._indent(after) < self._indent(line):
            raise NoCode("that line has no code, and no statement follows it in its block")
        return following

    def _is_blank(self, line: int) -> bool:
        """Or a comment."""
        return self._texts[line - 1].lstrip()[:1] in (b"#", b"")

    def _indent(self, line: int) -> int:
        text = self._texts[line - 1]
        return len(text) - len(text.lstrip()) if text.strip() else 0

    def _statement_at(self, line: int) -> range:
        for node in self._nodes:
            if not isinstance(node, (ast.stmt, ast.ExceptHandler)) or not node.lineno <= line <= _last_line(node):
                continue
            whole = range(node.lineno, _last_line(node) + 1)
            block = vars(node).get("body") or [case.pattern for case in vars(node).get("cases", ())]
            if not block:
                return whole
            header = range(node.lineno, max(node.lineno + 1, _first_line(block[0])))
            if line in header and not self._is_blank(line):
                return whole if isinstance(node, (ast.With, ast.AsyncWith)) else header
        return range(line, line + 1)

    def _nested_names(self, line: int) -> Iterator[str]:
        for node in self._nodes:
            if isinstance(node, ast.Lambda) and node.body.lineno == line:
                yield from (part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg))
            elif isinstance(node, _COMPREHENSIONS) and node.lineno == line == _last_line(node):
                targets = (part for loop in node.generators for part in ast.walk(loop.target))
                yield from (part.id for part in targets if isinstance(part, ast.Name))


def imported_instead_of(path: str) -> tuple[str, str] | None:
    """The name and file of a module that has this file's name but is another, such as an installed copy."""
    folder, last = os.path.split(os.path.splitext(path)[0])
    parts = [] if last == "__init__" else [last]
    while os.path.isfile(os.path.join(folder, "__init__.py")) and folder != os.sep:
        folder, package = os.path.split(folder)
        parts.insert(0, package)
    name = ".".join(parts)
    imported = _file_of(sys.modules.get(name))
    if not imported or any(os.path.realpath(_file_of(module)) == path for module in sys.modules.copy().values()):
        return None
    return name, imported


def _file_of(module: object) -> str:
    """Past any `__getattribute__`, which would load a lazy module."""
    names = vars(types.ModuleType)["__dict__"].__get__(module) if issubclass(type(module), types.ModuleType) else {}
    file = names.get("__file__")
    return file if type(file) is str else ""


def is_a_run(spot: Spot, frame: types.FrameType) -> bool:
    """Whether this report of the line begins a run of it. A lambda's counts if it is called from elsewhere."""
    code = frame.f_code
    if spot.function and (code.co_name, code.co_firstlineno) != (spot.function, spot.statement.start):
        return False
    is_part_of_the_line = code.co_name in _NAMELESS and not spot.is_only_nested
    if is_part_of_the_line and (code.co_name != "<lambda>" or _is_called_from(spot, frame)):
        return False
    return frame.f_lasti in _beginnings(code, spot)


def is_in_a_comprehension(frame: types.FrameType) -> bool:
    return any(frame.f_lasti in loop for loop in _comprehension_loops(frame.f_code))


def is_nested(frame: types.FrameType) -> bool:
    return frame.f_code.co_name in _NAMELESS or is_in_a_comprehension(frame)


def _is_called_from(spot: Spot, frame: types.FrameType) -> bool:
    caller = frame.f_back
    while caller and not (caller.f_code.co_filename == frame.f_code.co_filename and caller.f_lineno in spot.statement):
        caller = caller.f_back
    return caller is not None


@functools.lru_cache(maxsize=1000)
def _beginnings(code: types.CodeType, spot: Spot) -> set[int]:
    """The offsets on the line that some path reaches first, since it entered the statement or looped back to it."""
    instructions = list(dis.get_instructions(code))
    lines = _lines_of(code)
    successors = _successors(code)
    preamble = _end_of_preamble(instructions)
    comprehensions = _comprehension_loops(code)
    loops_back = {
        (each.offset, each.argval)
        for each in instructions
        if spot.is_loop and _is_loop_end(each) and lines[each.argval] == spot.line
        if not any(each.argval in loop for loop in comprehensions)
    }
    found = {offset for offset, _ in loops_back if lines[offset] == spot.line}  # Python 3.13 reports the jump itself
    pending = [(0, False)]
    seen = set(pending)
    while pending:
        offset, has_begun = pending.pop()
        line = lines[offset] if offset > preamble else None
        if line == spot.line:
            if not has_begun:
                found.add(offset)
            has_begun = True
        elif line is not None and line not in spot.statement:
            has_begun = False
        fresh = {(after, has_begun and (offset, after) not in loops_back) for after in successors[offset]} - seen
        seen |= fresh
        pending += fresh
    return found - {each.offset for each in instructions if each.opname == "WITH_EXCEPT_START"}  # 3.9 gives it a line


def _successors(code: types.CodeType) -> dict[int, list[int]]:
    """Where each instruction may lead, also by an exception."""
    instructions = list(dis.get_instructions(code))
    found = {each.offset: [each.argval] if each.opcode in _JUMPS else [] for each in instructions}
    for index, each in enumerate(instructions[:-1]):
        if each.opname not in (*_LEAVES, *_ALWAYS_JUMPS):
            found[each.offset].append(instructions[index + 1].offset)
    for handler in getattr(dis.Bytecode(code), "exception_entries", ()):
        for offset in found.keys() & range(handler.start, handler.end):
            found[offset].append(handler.target)
    return found


@functools.lru_cache(maxsize=1000)
def _comprehension_loops(code: types.CodeType) -> list[range]:
    """Their offsets. The instruction that adds an element says how many of the loops around it are its own."""
    instructions = list(dis.get_instructions(code))
    operations = {}
    name = ""
    for each in reversed(instructions):
        name = name if each.opname == "EXTENDED_ARG" else each.opname
        operations[each.offset] = name
    ends = {each.argval: each.offset for each in instructions if _is_loop_end(each)}
    loops = [range(start, end + 1) for start, end in ends.items() if operations[start] in ("FOR_ITER", "GET_ANEXT")]
    found = []
    for each in instructions:
        if each.opname in _ADDS_AN_ELEMENT:
            found += sorted((loop for loop in loops if each.offset in loop), key=len)[: each.argval - 1]
    return found


def _end_of_preamble(instructions: list[dis.Instruction]) -> int:
    """Up to that offset they have the line of the `def`, which is not reported."""
    return next((each.offset for each in instructions if each.opname in ("RESUME", "GEN_START")), -1)


def _is_loop_end(instruction: dis.Instruction) -> bool:
    is_backwards = instruction.opcode in _JUMPS and instruction.argval <= instruction.offset
    return is_backwards and instruction.opname != "JUMP_BACKWARD_NO_INTERRUPT"


def _lines_of(code: types.CodeType) -> dict[int, int | None]:
    """By offset. The compiler's own instructions have none."""
    if hasattr(code, "co_lines"):
        return {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    starts = dict(dis.findlinestarts(code))  # before Python 3.10
    lines: dict[int, int | None] = {}
    for offset in range(0, len(code.co_code), 2):
        lines[offset] = starts.get(offset, lines.get(offset - 2))
    return lines


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _is_code_of(code: types.CodeType, node: Any) -> bool:
    return code.co_name == node.name and code.co_firstlineno == _first_line(node)


def _first_line(node: Any) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _last_line(node: Any) -> int:
    return int(getattr(node, "end_lineno", None) or node.lineno)  # Python 3.7 has none
