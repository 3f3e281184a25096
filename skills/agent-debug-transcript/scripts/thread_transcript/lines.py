"""One event as a line, or in full."""

from collections.abc import Iterator
from typing import Any

from _shared import times
from _shared.analysis.matching import Finder
from _shared.display import Display
from _shared.display.notes import NOTE_WORDS
from _shared.display.text import listed
from _shared.display.values import Shortened, as_text
from _shared.events.records import (
    ASSISTANT,
    ERROR,
    INTERRUPT,
    RESUME,
    STEP,
    TOOL,
    UNANSWERED,
    UNKNOWN,
    Event,
    Note,
)
from _shared.events.serial import as_data

from .marks import marks_of
from .rows import Row

_USUAL_STOPS = {"stop", "end_turn", "tool_calls", "tool_use", "tooluse", "completed", "function_call", "stop_sequence"}
_SAID_IN_THE_LINE = {"error", "failed call", "declined", "no result", "never finished", "abandoned branch"}
_SHOWN_NOTES = (Note.CAUGHT, Note.RECOVERED, Note.NOT_A_MODEL_CALL)
_FULL_LINE = 2000


def line_of(row: Row, display: Display, width: int, finder: Finder | None) -> str:
    event = row.event
    depth = (event.path or "").count("/") + (event.kind == TOOL)
    marks = [mark for mark in marks_of(event) if mark not in _SAID_IN_THE_LINE]
    marks += [NOTE_WORDS[note] for note in event.notes if note in _SHOWN_NOTES]
    marks += ["raised, so no result is stored"] if Note.RAISED in event.notes else []
    marks += [f"abandoned branch {display.text(event.branch[-6:])}"] if event.branch else []
    line = f"#{event.seq} {'  ' * min(depth, 8)}{_content(row, display, width)}"
    line += f" [{'; '.join(marks)}]" if marks else ""
    if row.round > 1:
        line += f" [these {row.round} lines x{row.times:,}, to #{row.last_seq}]"
    elif row.times > 1:
        line += f" [x{row.times:,}, to #{row.last_seq}]"
    if finder and not finder.holds(line) and (match := finder.in_event(event)):
        line += f" [match: {finder.context(match[1], display, 120)}]"
    return line


def in_full(event: Event, display: Display) -> Iterator[str]:
    for field, value in display.record(as_data(event)).items():
        if value in (None, [], {}) or field in ("thread_id", "lane_id", "calls_asked"):
            continue
        text = as_text(value)
        pieces = [
            line[at : at + _FULL_LINE] for line in text.split("\n") for at in range(0, len(line) or 1, _FULL_LINE)
        ]
        if len(pieces) == 1:
            yield f"{field}: {text}"
        else:
            yield f"{field} ({text.length if isinstance(text, Shortened) else len(text):,} chars):"
            yield from (f"  | {piece}" for piece in pieces)


def _content(row: Row, display: Display, width: int) -> str:
    event = row.event
    path = display.text(event.path or "", 80)
    said = "(not recorded)" if event.text is None else display.preview(event.text, width)
    if event.kind == TOOL:
        return _call(event, display, width)
    if event.kind == ASSISTANT:
        who = path or display.text(event.agent or "assistant", 80)
        return f"{who}{_reply_facts(event, display)}{f': {said}' if event.text or not event.requests else ' calls:'}"
    if event.kind == STEP:
        return _step(event, display, width)
    if event.kind == ERROR:
        return f"error in {path or 'the run'}: {display.text(event.text or '', max(width, 300))}"
    if event.kind == INTERRUPT:
        fate = NOTE_WORDS[Note.CLEARED] if Note.CLEARED in event.notes else "never answered"
        return f"interrupt in {path}{f', {fate}' if event.outcome == UNKNOWN else ''}: {said}"
    if event.kind == RESUME:
        return f"resumed with: {said}"
    return f"{event.kind}{f' (in {path})' if path else ''}: {said}"


def _reply_facts(reply: Event, display: Display) -> str:
    facts = []
    if usage := reply.usage:
        given, made = ("?" if number is None else f"{number:,}" for number in (usage.input, usage.output))
        facts.append(f"{given} in, {made} out")
    if reply.seconds is not None:
        facts.append(times.elapsed(reply.seconds))
    if reply.stop_reason and reply.stop_reason.lower() not in _USUAL_STOPS:
        facts.append(f"stop_reason {display.text(reply.stop_reason, 40)}")
    return f" ({', '.join(facts)})" if facts else ""


def _call(call: Event, display: Display, width: int) -> str:
    arguments = "?" if call.arguments is None else display.preview(call.arguments, width)
    outcome = "no result" if call.outcome == UNANSWERED else f"{call.outcome}"
    outcome += f" (exit {call.exit_code})" if call.exit_code else ""
    result = "" if call.result is None else f" {display.preview(call.result, width)}"
    shared = ", shared" if Note.SHARED_STEP in call.notes else ""
    took = "" if call.seconds is None else f" ({times.elapsed(call.seconds)}{shared})"
    return f"{display.text(call.name or '', 80)}({arguments}) -> {outcome}{result}{took}"


def _step(step: Event, display: Display, width: int) -> str:
    name = display.text(step.path or step.name or "", 80)
    if step.outcome == UNANSWERED:
        return f"{name} was due, and never finished"
    if Note.HANDED_OVER in step.notes:
        return f"{name} left no record, and its caller went on, as after a handoff"
    took = f" ({times.elapsed(step.seconds)})" if (step.seconds or 0) >= 0.1 else ""
    writes = [_assignment(key, value, display, width) for key, value in (step.writes or {}).items()]
    return f"{name}{took} wrote {listed(writes, 2 * width)}" if writes else f"{name}{took} ran"


def _assignment(key: Any, value: Any, display: Display, width: int) -> str:
    return f"{display.text(str(key), 60)}={display.preview(value, width, key)}"
