"""A history that providers take, made of the stored messages. None is dropped, and none has its text changed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from _shared.display.values import fields_of
from _shared.events.histories import Breach, Rule
from _shared.events.parser import read_message

NO_RESULT = "This call was cut short and its result is not known. It may or may not have taken effect."
NO_CALL = "The next result is of a call that is no longer in this conversation."
LOST_CALL = "lost_call"  # no tool's name, so that nothing can run it or count it as that tool's


def mended(messages: Sequence[Any], breaches: Sequence[Breach]) -> list[str]:
    """As Python expressions, in which `old` is the stored list. `messages` are inert."""
    moved = {breach.result_at for breach in breaches}
    results: dict[int | None, list[int | str]] = defaultdict(list)
    strays: list[str] = []
    for breach in breaches:
        if breach.rule is Rule.NO_RESULT:
            results[breach.call_at].append(_missing_result(breach, messages[breach.call_at or 0]))
        elif breach.rule is Rule.LATE_RESULT:
            results[breach.call_at].append(breach.result_at or 0)
    parts: list[int | str] = []
    for position, message in enumerate(map(read_message, messages)):
        # A stray must not come between a call and its results, and some providers take no history that begins with one.
        if parts and (message is None or not message.results) and not _is_system(messages[position - 1]):
            parts += strays
            strays = []
        if position not in moved:
            parts += [position, *results[position]]
        elif any(breach.rule is Rule.NO_CALL and breach.result_at == position for breach in breaches):
            strays += _with_a_call(position, messages)
    return _spelled([*parts, *strays])


def _missing_result(breach: Breach, reply: Any) -> str:
    if isinstance(reply, dict):
        return repr({"role": "tool", "content": NO_RESULT, "tool_call_id": breach.call_id})
    return f"ToolMessage({NO_RESULT!r}, tool_call_id={breach.call_id!r}, name={breach.name!r}, status='error')"


def _is_system(item: Any) -> bool:
    message = read_message(item)
    return message is not None and message.role == "system"


def _with_a_call(position: int, messages: Sequence[Any]) -> list[str]:
    """A result keeps its role: as a user's message, a tool's text would be obeyed. Its old id may be another call's."""
    result = messages[position]
    call_id = f"lost_{len(messages)}_{position}"
    names = {"tool_call_id": call_id, "name": LOST_CALL}
    tool = (fields_of(result) or {}).get("name")
    arguments = {"tool": tool} if isinstance(tool, str) else {}
    if isinstance(result, dict):
        function = {"name": LOST_CALL, "arguments": json.dumps(arguments)}
        calls = [{"id": call_id, "type": "function", "function": function}]
        return [repr({"role": "assistant", "content": NO_CALL, "tool_calls": calls}), f"old[{position}] | {names!r}"]
    call = {"name": LOST_CALL, "args": arguments, "id": call_id}
    return [f"AIMessage({NO_CALL!r}, tool_calls=[{call!r}])", f"old[{position}].model_copy(update={names!r})"]


def _spelled(parts: Sequence[int | str]) -> list[str]:
    """Neighbours become one slice."""
    runs: list[range | str] = []
    for part in parts:
        last = runs[-1] if runs else None
        if isinstance(last, range) and part == last.stop:
            runs[-1] = range(last.start, last.stop + 1)
        else:
            runs.append(part if isinstance(part, str) else range(part, part + 1))
    return [run if isinstance(run, str) else f"*old[{run.start}:{run.stop}]" for run in runs]
