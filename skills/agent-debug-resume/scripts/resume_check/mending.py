"""A history that providers take, made of the stored messages. None is dropped, and none has its text changed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from _shared.events.histories import Breach, Rule
from _shared.events.parser import read_message

NO_RESULT = "This call was cut short and its result is not known. It may or may not have taken effect."
STRAY = "A tool gave this result, for a call that is not in this conversation: "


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
        if message is None or not message.results:  # a stray must not come between a call and its results
            parts += strays
            strays = []
        if position not in moved:
            parts += [position, *results[position]]
        elif any(breach.rule is Rule.NO_CALL and breach.result_at == position for breach in breaches):
            strays.append(_stray(position, messages[position]))
    return _spelled([*parts, *strays])


def _missing_result(breach: Breach, reply: Any) -> str:
    if isinstance(reply, dict):
        return repr({"role": "tool", "content": NO_RESULT, "tool_call_id": breach.call_id})
    return f"ToolMessage({NO_RESULT!r}, tool_call_id={breach.call_id!r}, name={breach.name!r}, status='error')"


def _stray(position: int, result: Any) -> str:
    if isinstance(result, dict):
        return f"{{'role': 'user', 'content': {STRAY!r} + str(old[{position}]['content'])}}"
    return f"HumanMessage({STRAY!r} + str(old[{position}].content), id=old[{position}].id)"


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
