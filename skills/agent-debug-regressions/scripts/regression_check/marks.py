"""Notes which of the user's statements ran, and which data files were opened. Tracing would be many times slower."""

import ast
import builtins
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from _shared.backend.guard.state import guard

# A file, and the line and column at which a piece of its code starts and ends. A plain tuple can be a constant in code.
Place = tuple[str, int, int, int, int]
# Code that ran, or the name of a data file that was opened.
Mark = Place | str

# A builtin adds nothing to a module's names. The underscores at its end keep a class from mangling it.
_NOTE = "__agent_debug_ran__"
# Under `from __future__ import annotations` these are kept as text, which a mark would alter.
TYPE_FIELDS = ("annotation", "returns", "type_params")
# The parts of an expression that may not run when the rest does.
_BRANCH_FIELDS: dict[type[ast.AST], tuple[str, ...]] = {
    ast.IfExp: ("body", "orelse"),
    ast.Lambda: ("body",),
    ast.ListComp: ("elt",),
    ast.SetComp: ("elt",),
    ast.GeneratorExp: ("elt",),
    ast.DictComp: ("key", "value"),
    ast.Assert: ("msg",),
}

_marks: set[Mark] = set()
_watched: set[str] = set()


def marked(tree: ast.Module, file: str) -> ast.Module:
    """Changes the tree, so that each statement and each branch of an expression notes that it is about to run."""
    setattr(builtins, _NOTE, _marks.add)
    pending: list[ast.AST] = [tree]  # not by recursion: a long chain of `elif` or `+` is a deep tree
    while pending:
        node = pending.pop()
        branches = branches_of(node)
        for name, value in ast.iter_fields(node):
            if name in TYPE_FIELDS:
                continue
            children = value if isinstance(value, list) else [value]
            pending += [child for child in children if isinstance(child, ast.AST)]
            if children and isinstance(children[0], ast.stmt):
                setattr(node, name, _marked_block(node, children, file))
            elif branches:
                children = [_marked_branch(child, file) if child in branches else child for child in children]
                setattr(node, name, children if isinstance(value, list) else children[0])
    return tree


def watch_files(folder: Path) -> None:
    """From now on, a file under the folder that the backend's code opens is a mark, by its path from there."""
    if not _watched:
        sys.addaudithook(_note_opening)
    _watched.update(os.path.join(path, "") for path in (os.path.abspath(folder), os.path.realpath(folder)))


def take() -> frozenset[Mark]:
    """What ran or was opened since the last call."""
    taken = frozenset(_marks)
    _marks.difference_update(taken)  # not `clear`: another thread may have added one meanwhile
    return taken


def place_of(node: ast.stmt | ast.expr, file: str) -> Place:
    return file, node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0


def branches_of(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp):
        return node.values[1:]
    if isinstance(node, ast.comprehension):
        return node.ifs
    parts = (getattr(node, name) for name in _BRANCH_FIELDS.get(type(node), ()))
    return [part for part in parts if part and not isinstance(part, ast.Starred)]


def is_bare_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _marked_block(owner: ast.AST, block: list[ast.stmt], file: str) -> list[ast.stmt]:
    result: list[ast.stmt] = []
    for statement in block:
        note = ast.copy_location(ast.Expr(_note(statement, file)), statement)
        is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
        if is_future:
            result.append(statement)
        elif statement is block[0] and is_bare_text(statement):
            # A docstring stays first, and nothing may come between a module's and an import from __future__.
            result += [statement] if isinstance(owner, ast.Module) else [statement, note]
        else:
            result += [note, statement]
    return result


def _marked_branch(branch: ast.expr, file: str) -> ast.expr:
    """The note gives None, so `note or branch` is the branch's value."""
    return ast.copy_location(ast.BoolOp(ast.Or(), [_note(branch, file), branch]), branch)


def _note(node: ast.stmt | ast.expr, file: str) -> ast.expr:
    place: Any = place_of(node, file)
    function = ast.copy_location(ast.Name(_NOTE, ast.Load()), node)
    return ast.copy_location(ast.Call(function, [ast.copy_location(ast.Constant(place), node)], []), node)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or not guard.calls_into_backend:
        return
    with contextlib.suppress(OSError, TypeError, ValueError):  # a bad path is for `open` itself to refuse
        given = os.fsdecode(arguments[0])
        if given.endswith((".py", ".pyc")):
            return
        for path in (os.path.abspath(given), os.path.realpath(given)):
            _marks.update(path.removeprefix(folder) for folder in _watched if path.startswith(folder))
