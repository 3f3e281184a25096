"""A raised error in one spelling, so that checkpoints and traces give the same."""

import ast
import re

_REPR = re.compile(r"([A-Za-z_][\w.]*)\((.*)\)", re.DOTALL)
_NAMED = re.compile(r"([A-Za-z_][\w.]*)(?:: |$)")


def name_and_text(error: str) -> tuple[str | None, str]:
    """From `KeyError('id')` or `KeyError: 'id'`, the name and the text as a traceback's last line has them."""
    if spelled := _REPR.fullmatch(error):
        name, message = spelled.groups()
        if name != "KeyError" and len(message) < 10_000:
            message = _string_in(message)
        return name, f"{name}: {message}" if message else name
    named = _NAMED.match(error)
    return named[1] if named else None, error


def has_type_of(described: str, recorded: str) -> bool:
    """Whether `KeyError: 'id'` is of a stored error's type. Any is, where that names none."""
    name, _ = name_and_text(recorded)
    return described.startswith((name or "").rpartition(".")[2])


def _string_in(literal: str) -> str:
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return literal
    return value if isinstance(value, str) else literal
