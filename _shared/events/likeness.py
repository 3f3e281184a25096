"""What the facts compare and measure of an event's content. Masking would change it, so an export carries it along."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

from ..times import aware, stored_time
from .records import Event

_ATTEMPT = (
    r"""\b(?i:(?:attempts?|retry|retries|try|tries)(?:[_ -]?(?:no|num|number|count|index))?["']?[:= #]+["']?\d+\b"""
    r"""|(?:nonce|idempotency[_-]?key|cache[_-]?bust\w*)["']?[:= ]+["']?[\w.-]+)"""
)
# Timestamps, ids, addresses and durations change in a result that says nothing new. Other numbers are progress.
_VOLATILE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d[\d:.,]*(?:Z|[+-]\d\d:?\d\d)?"
    r"|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?|\b1\d{9}(?:\d{3}|\.\d+)?\b"
    r"|\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b|\b0x[0-9a-fA-F]{6,}|\b(?=\d*[a-f])[0-9a-f]{12,}\b"
    r"|\b(?:req|msg|call|toolu|run|chatcmpl)[-_](?=[A-Za-z]*\d)\w{6,}|\b\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds?)\b"
    r"|\b(?i:pid|nonce|chunk id|(?:request|trace|message|correlation)[ _-]?id|(?:duration|elapsed|latency|took)\w*)"
    rf"""["']?[:= ]+["']?[\w.-]+|{_ATTEMPT}"""
)
_ATTEMPT_OR_TIME = re.compile(
    rf"{_ATTEMPT}|(?P<time>\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:\d\d)?|\b1\d{{9}}(?:\d{{3}}|\.\d+)?\b)"
)
_NO_ANSWER = re.compile(
    r"(?i)\b(pending|running|processing|waiting|in[ _]progress|unclear|unknown|not[ _](ready|yet|done|finished)"
    r"|try again|no (results?|match(es)?|hits))\b"
)
_ASIDE = re.compile(
    r"(?i)[ni]|count(er)?|seq|round|iteration|tick|(check|poll)(_?(no|num|number|count))?|(wait|timeout|delay)\w*"
    r"|reason(ing)?|thought|note|comment|explanation|description|justification"
)
_DAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs?)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(?:\d\d?\w{{0,2}} {_MONTH}|{_MONTH} \d\d?\w{{0,2}})(?:,? \d{{4}})?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b|Z|[+-]\d\d:?\d\d)?"
_ID = r"#\d{3,}|(?=[\w-]{6})(?:[A-Za-z_-]{0,40}\d){4}[\w-]*"  # a shorter number may be a rule's own
_TIME_OR_ID = re.compile(rf"(?<![\w-])(?:(?:{_DAY},? )?(?:{_DATE})(?:T{_TIME})?|(?<=oday is ){_DAY}|{_TIME}|{_ID})")
_SHORT = 2000  # characters
_NOW = 60  # seconds
_WRITE = "steady_write:"  # and a key of the state
_ARGUMENT = "argument:"  # and its name
_ARGUMENT_TYPE = "argument_type:"


def arguments_key(call: Event) -> str:
    """Equal for calls with the same arguments."""
    return _carried(call, "arguments") or exact_text(call.arguments)


def intent_key(call: Event) -> str:
    """Equal for calls that ask the same thing again: they differ only in a count of attempts, a nonce or the clock.

    A batch differs in what each call is about, so any other number or name tells two calls apart.
    """
    if carried := _carried(call, "intent") or _carried(call, "arguments"):
        return str(carried)
    text = exact_text(_question(call))
    return _ATTEMPT_OR_TIME.sub(functools.partial(_unless_it_matters, call), text) if len(text) < _SHORT else text


def _question(call: Event) -> Any:
    """A counter, a remark or the order of words may be a call's whole point, but not while it gets no answer."""
    arguments = call.arguments
    if not isinstance(arguments, dict):
        return arguments
    question = {name: value for name, value in arguments.items() if not _ASIDE.fullmatch(str(name))}
    for name in ("q", "query"):
        if isinstance(question.get(name), str):
            question[name] = sorted(set(re.findall(r"\w+", question[name].casefold())))
    if not question or question == arguments:
        return arguments
    result = exact_text(call.result)
    return question if len(result) < _SHORT and _NO_ANSWER.search(result) else arguments


def _unless_it_matters(call: Event, found: re.Match[str]) -> str:
    """A time other than that of the call is what the call is about."""
    if not (spelled := found["time"]):
        return "#"
    moment = stored_time(spelled)
    is_now = moment and call.time and abs(aware(moment).timestamp() - call.time) < _NOW
    return "#" if is_now else spelled


def request_key(call: Event) -> str:
    """The same, without the caption that coding agents write anew for each command."""
    arguments = call.arguments
    if isinstance(arguments, dict) and "description" in arguments:
        arguments = {name: value for name, value in arguments.items() if name != "description"}
    return _carried(call, "request") or exact_text(arguments)


def argument_types(call: Event) -> dict[str, str]:
    return {name: _carried(call, _ARGUMENT_TYPE + name) or _type_of(value) for name, value in _named(call).items()}


def argument_keys(call: Event) -> dict[str, str]:
    """Equal for 7 and "7"."""
    return {name: _carried(call, _ARGUMENT + name) or exact_text(value) for name, value in _named(call).items()}


def result_key(call: Event) -> str:
    return _carried(call, "result") or exact_text(call.result)


def steady_result_key(call: Event) -> str:
    """Equal for results that differ only in their times and ids. It is slow, so ask only of a call that repeats."""
    return _carried(call, "steady_result") or steady_text(call.result)


def steady_text_key(event: Event) -> str:
    return _carried(event, "steady_text") or steady_text(event.text)


def output_key(event: Event) -> str:
    """Equal for events that said, or else wrote, exactly the same."""
    return _carried(event, "output") or exact_text(event.text or event.writes)


def steady_write_keys(step: Event) -> dict[str, str]:
    writes = step.writes or {}
    return {str(key): _carried(step, f"{_WRITE}{key}") or steady_text(value) for key, value in writes.items()}


def result_size(call: Event) -> int:
    """In characters."""
    return _carried(call, "result_size") or len(call.result if isinstance(call.result, str) else str(call.result))


MEASURES: dict[str, Callable[[Event], str | int]] = {
    "arguments": arguments_key,
    "intent": intent_key,
    "request": request_key,
    "result": result_key,
    "steady_result": steady_result_key,
    "steady_text": steady_text_key,
    "output": output_key,
    "result_size": result_size,
}


def measures_of(event: Event) -> dict[str, str | int]:
    """All that the facts can ask of it, by the names that `Event.unmasked` has."""
    measures = {name: measure(event) for name, measure in MEASURES.items()}
    measures |= {f"{_WRITE}{key}": text for key, text in steady_write_keys(event).items()}
    measures |= {_ARGUMENT_TYPE + name: kind for name, kind in argument_types(event).items()}
    measures |= {_ARGUMENT + name: text for name, text in argument_keys(event).items()}
    _without_volatile.cache_clear()  # or an export would hold on to many large results
    return measures


def checked_measures(measures: dict[str, Any]) -> dict[str, Any]:
    """Of a file, which may be damaged."""
    for name, value in measures.items():
        if not isinstance(value, int if name.endswith("_size") and name in MEASURES else str):
            raise TypeError(f"the measure {name} has the wrong type")
    return measures


def steady_text(value: Any) -> str:
    """A value without the times and ids that change in it when nothing else does."""
    return _without_volatile(exact_text(value))


def steady_prompt(text: str) -> str:
    """Without its dates, times and ids. A duration or a weekday alone may be a rule's own, and stays."""
    return "\n".join(map(_steady_line, text.splitlines()))


def exact_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return _as_json(value)
    except (TypeError, ValueError, RecursionError):  # keys of several types
        return repr(value)


_as_json = json.JSONEncoder(sort_keys=True, default=repr).encode


def _named(call: Event) -> dict[str, Any]:
    """Without the caption."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return {str(name): value for name, value in arguments.items() if name != "description"}


def _type_of(value: Any) -> str:
    return "number" if type(value) in (int, float) else type(value).__name__


def _carried(event: Event, name: str) -> Any:
    return event.unmasked.get(name) if event.unmasked else None


@functools.lru_cache(maxsize=64)
def _without_volatile(text: str) -> str:
    return _VOLATILE.sub("#", text)


@functools.lru_cache(maxsize=2000)
def _steady_line(line: str) -> str:
    return _TIME_OR_ID.sub("#", line)
