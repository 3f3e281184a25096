"""What a node does before it asks. A resumed node starts again from its first line."""

import ast
import builtins
import functools
import inspect
import re
import textwrap
from collections.abc import Sequence
from typing import Any

_TOOL_NODE = re.compile(r"(?i)((run|call|execute)_)?tools?(_?(node|executor))?")
_PLAIN_DATA_DOES = {*dir(builtins), *dir(str), *dir(list), *dir(dict)} - {"open"}
_HARMLESS = {*_PLAIN_DATA_DOES, "dumps", "loads", "model_dump", "debug", "info"}
# Harmless only on a variable of the function's own: `db.update` and `os.remove` are not.
_CHANGES = {"update", "insert", "remove", "copy", "replace", "append", "extend", "pop", "clear"}
_DEEPEST_HELPER = 3


def runs_tools(graph: Any, node: str) -> bool:
    spec = graph.nodes.get(node) if graph is not None else None
    return hasattr(getattr(spec, "bound", None), "tools_by_name") or bool(_TOOL_NODE.fullmatch(node))


def calls_before_interrupt(node: Any, tool_names: Sequence[str] = ()) -> list[str]:
    """By the source of its function, or of these tools of its. Classes, and what plain data can do, are left out."""
    tools = getattr(node.bound, "tools_by_name", {})
    runnables = [node.bound, *(tools[name] for name in tool_names if name in tools)]
    functions = list(filter(None, map(_own_function, runnables)))
    found = [calls for calls in map(_before_asking, functions) if calls is not None]
    # Where the source does not show which call asks, any but the last may come before it.
    lists = found or [_with_effects(_calls_in(function), function)[:-1] for function in functions]
    return list(dict.fromkeys(call for calls in lists for call in calls))


def _own_function(runnable: Any) -> Any:
    function = next(filter(None, (getattr(runnable, name, None) for name in ("func", "afunc", "coroutine"))), None)
    is_libraries = (getattr(function, "__module__", None) or "").startswith(("langchain", "langgraph", "deepagents"))
    return None if function is None or is_libraries else inspect.unwrap(function)


def _before_asking(function: Any, depth: int = _DEEPEST_HELPER) -> list[str] | None:
    """None if neither it nor a helper that it names calls `interrupt`."""
    calls = _calls_in(function)
    for place, name in enumerate(calls):
        if name.rpartition(".")[2] == "interrupt":
            return _with_effects(calls[:place], function)
        helper = getattr(function, "__globals__", {}).get(name)
        if depth and inspect.isfunction(helper) and (inside := _before_asking(helper, depth - 1)) is not None:
            return [*_with_effects(calls[:place], function), *inside]
    return None


def _with_effects(calls: Sequence[str], function: Any) -> list[str]:
    code = getattr(function, "__code__", None)
    variables = {*code.co_varnames, *code.co_cellvars} - {"self"} if code else set()

    def is_harmless(name: str) -> bool:
        word = name.rpartition(".")[2]
        if word in _CHANGES and (owner := re.match(r"[A-Za-z_]\w*(?=[.\[])", name)):
            return owner[0] in variables
        return word in _HARMLESS or word[:1].isupper()

    return [name for name in calls if not is_harmless(name)]


@functools.cache
def _calls_in(function: Any) -> list[str]:
    """In the order in which they are made."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return []
    statements = definition.body if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) else []
    calls = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return [ast.unparse(call.func) for call in sorted(calls, key=lambda call: (call.end_lineno, call.end_col_offset))]
