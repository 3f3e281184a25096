"""Calling the functions of `in_debuggee` inside a Python program. Their text is sent with each call."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from ..protocol import Message, Refused
from .base import Ask

FOLDER = Path(__file__).parents[1] / "in_debuggee"
_NEEDS = {
    "objects": ["objects"],
    "values": ["values"],
    "stacks": ["objects", "values", "stacks"],
    "hits": ["objects", "values", "lines", "following", "hits"],
}
_RESIDENT = "__import__('sys').modules['pydevd'].agent_debug"
_MARK = "answer "
_RUN = """(lambda builtins, names, arguments:
    [builtins.exec(builtins.compile(text, "<agent-debug>", "exec"), names) for text in {texts}]
    and names[{name}](*arguments))"""


def _expression(function: str, *arguments: object, with_locals: bool = False) -> str:
    """For `module.function`, or for `resident.method` of what `hits.install` left in the program."""
    module, name = function.split(".")
    given = "[__import__('builtins').locals()]" if with_locals else ascii(arguments)
    if module == "resident":
        return f"{_RESIDENT}.{name}(*{given})"
    run = _RUN.format(texts=ascii([_text(needed) for needed in _NEEDS[module]]), name=ascii(name))
    return f"{run}(__import__('builtins'), {{}}, {given})"


def call(function: str, *arguments: object, frame_id: int | None = None, with_locals: bool = False) -> Message:
    """Its `evaluate`. With no frame, debugpy answers it while the program runs or is blocked."""
    question = {"expression": _expression(function, *arguments, with_locals=with_locals), "context": "watch"}
    return question | {"format": {"rawString": True}} | ({} if frame_id is None else {"frameId": frame_id})


def answer(ask: Ask, function: str, *arguments: object, frame_id: int | None = None, with_locals: bool = False) -> Any:
    """The function's JSON. With no frame it comes as an exception, since older releases then give only those."""
    question = call(function, *arguments, frame_id=frame_id, with_locals=with_locals)
    if frame_id is not None:
        return json.loads(ask("evaluate", question)["result"])
    question["expression"] = f"(_ for _ in ()).throw(Exception('{_MARK}' + {question['expression']}))"
    try:
        said = ask("evaluate", question)["result"]
    except Refused as refusal:
        said = str(refusal)
    if found := re.search(rf"^Exception: {_MARK}(.*)", said, re.MULTILINE):
        return json.loads(found[1])
    raise Refused(said[-300:])


@functools.cache
def _text(module: str) -> str:
    """They share one namespace there, so they need not import one another."""
    return re.sub(r"(?m)^from \.\w+ import (\([^)]*\)|.*)", "", (FOLDER / f"{module}.py").read_text())
