"""What a node does before it asks. A resumed node starts again from its first line."""

import ast
import builtins
import functools
import inspect
import textwrap
from typing import Any

_HARMLESS = {*dir(builtins), *dir(str), *dir(list), *dir(dict), "dumps", "loads", "model_dump", "debug", "info"} - {
    "open"
}


def calls_before_interrupt(node: Any) -> list[str]:
    """By the source of its function. Classes, and what plain data can do, are left out."""
    function = getattr(node.bound, "func", None) or getattr(node.bound, "afunc", None)
    is_libraries = (getattr(function, "__module__", None) or "").startswith(("langchain", "langgraph", "deepagents"))
    return [] if function is None or is_libraries else _calls_in(inspect.unwrap(function))


@functools.cache
def _calls_in(function: Any) -> list[str]:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return []
    statements = definition.body if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) else []
    calls = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Call)]
    names = [ast.unparse(call.func) for call in sorted(calls, key=lambda call: (call.end_lineno, call.end_col_offset))]
    last_words = [name.rpartition(".")[2] for name in names]
    before = last_words.index("interrupt") if "interrupt" in last_words else 0
    pairs = zip(names[:before], last_words, strict=False)
    return list(dict.fromkeys(name for name, word in pairs if word not in _HARMLESS and not word[:1].isupper()))
