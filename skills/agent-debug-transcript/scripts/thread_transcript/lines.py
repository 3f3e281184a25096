"""One event as a line, or in full, and what the log has of it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from _shared import times
from _shared.app_log.belonging import BY_TOOL
from _shared.app_log.raised_at import ErrorOrigin, RaisedAt, origin_lines
from _shared.display.notes import NOTE_WORDS
from _shared.display.report import Part, Rows
from _shared.display.showing import Display, Wording
from _shared.display.values import Shortened, as_text
from _shared.display.wording import Excerpt, Joined, Line, Listed, Pair, Text
from _shared.events.matching import Finder
from _shared.events.records import ASSISTANT, ERROR, INTERRUPT, OK, RESUME, STEP, TOOL, UNANSWERED, UNKNOWN, Event, Note

from .marks import Mark, marks_of
from .reading import LogLine
from .rows import Row

_USUAL_STOPS = {"stop", "end_turn", "tool_calls", "tool_use", "tooluse", "completed", "function_call", "stop_sequence"}
_SAID_IN_THE_LINE = {
    Mark.ERROR,
    Mark.FAILED_CALL,
    Mark.DECLINED,
    Mark.WITHDRAWN,
    Mark.NO_RESULT,
    Mark.NEVER_FINISHED,
    Mark.SUMMARISED,
    Mark.ABANDONED,
}
_SHOWN_NOTES = (Note.CAUGHT, Note.RECOVERED, Note.NOT_STORED)
_AUTHORS = (Note.FROM_RUNTIME, Note.REPLACEMENT, Note.NOT_A_MODEL_CALL)  # the first says the most
_NOT_IN_FULL = ("thread_id", "lane_id", "calls_asked", "note_codes", "marks")
_FULL_LINE = 2000
_LOG_LINES = 5  # under one row
_MOST_LOG_LINES = 100  # after one event, in JSON and pages


@dataclass(frozen=True, eq=False)
class EventLine(Wording):
    """Put together only if it is shown: most rows of a long thread are not."""

    row: Row
    finder: Finder | None

    def worded(self, display: Display) -> str:
        event = self.row.event
        line = f"#{event.seq} {indent_of(event)}{Described(event).worded(display)}{_repeats(self.row)}"
        if self.finder and not self.finder.holds(line) and (part := self.finder.in_event(event)):
            line += f" [match: {self.finder.context(part.value, display, 120)}]"
        return line


@dataclass(frozen=True, eq=False)
class Described(Wording):
    """An event with its marks, but not its number."""

    event: Event

    def worded(self, display: Display) -> str:
        return Joined(_content(self.event, display.width), _marks(self.event)).worded(display)


def indent_of(event: Event) -> str:
    depth = (event.path or "").count("/") + (event.kind == TOOL)
    return "  " * min(depth, 8)


def in_full(masked: Mapping[str, Any], limit: int | None) -> Iterator[Part]:
    """`masked` is an event of the page's data. How many lines a value has is known only after it is masked."""
    for field, value in masked.items():
        if value in (None, [], {}) or field in _NOT_IN_FULL:
            continue
        text = as_text(value)
        pieces = [
            line[at : at + _FULL_LINE] for line in text.split("\n") for at in range(0, len(line) or 1, _FULL_LINE)
        ]
        if len(pieces) == 1:
            yield Excerpt(f"{field}: {text}")
        else:
            yield f"{field} ({text.length if isinstance(text, Shortened) else len(text):,} chars):"
            yield Rows([Excerpt(f"  | {piece}") for piece in pieces[:limit]], len(pieces), "more lines")


def frame_lines(origin: ErrorOrigin) -> list[Line]:
    return [Text("      {}", line) for line in origin_lines(origin)]


def gravest(lines: Sequence[LogLine], most: int = _MOST_LOG_LINES) -> list[LogLine]:
    """In their order. Warnings give way to errors."""
    places = sorted(range(len(lines)), key=lambda place: lines[place].level == "WARNING")
    return [lines[place] for place in sorted(places[:most])]


def log_lines(lines: Sequence[LogLine], explained: Collection[RaisedAt]) -> Iterator[Line]:
    """`explained` are the tracebacks that stand under an error already."""
    shown = gravest(lines, _LOG_LINES)
    for line in shown:
        head = Joined("log", f"{line.time:%H:%M:%S}" if line.time else None, line.level, line.logger, separator=" ")
        repeats = f" [x{line.count:,}]" if line.count > 1 else ""
        doubt = ", by its tool and time alone" if line.matched_by == BY_TOOL else ""
        yield Text("    {}: {}{} ({:.100}{})", head, line.message, repeats, line.location, doubt)
        frames = [found.last_frame for found in explained if found.location == line.location]
        if line.raised and line.raised.last_frame not in frames:
            yield Text("      {:.80}: {}", line.raised.type, line.raised.message)
            yield from frame_lines(line.raised)
    if len(lines) > len(shown):
        yield f"    … {len(lines) - len(shown):,} more in the log; --json has up to {_MOST_LOG_LINES} an event"


def in_and_out(given: int | None, made: int | None, unit: str = "") -> str | None:
    if given is None and made is None:
        return None
    shown_in, shown_out = ("?" if count is None else f"{count:,}" for count in (given, made))
    return f"{shown_in}{unit} in, {shown_out} out"


def _marks(event: Event) -> Line | None:
    marks: list[Line] = [mark for mark in marks_of(event) if mark not in _SAID_IN_THE_LINE]
    marks += [NOTE_WORDS[note] for note in event.notes if note in _SHOWN_NOTES]
    marks += [NOTE_WORDS[note] for note in _AUTHORS if note in event.notes][:1]
    if Note.RAISED in event.notes and Note.CAUGHT not in event.notes:
        marks.append("an earlier attempt raised" if event.outcome == OK else "raised, so no result is stored")
    if event.disagreement:
        marks.append(Text("records disagree: {:.200}", event.disagreement))
    if event.branch:
        marks.append(Text("{} {}", Mark.ABANDONED, event.branch[-6:]))
    return Text(" [{}]", Joined(*marks, separator="; ")) if marks else None


def _repeats(row: Row) -> str:
    if row.round > 1:
        return f" [these {row.round} lines x{row.times:,}, to #{row.last_seq}]"
    return f" [x{row.times:,}, to #{row.last_seq}]" if row.times > 1 else ""


def _content(event: Event, width: int) -> Line:
    said = "(not recorded)" if event.text is None else Text("{!r}", event.text)
    if event.kind == TOOL:
        return _call(event)
    if event.kind == ASSISTANT:
        end = Text(": {}", said) if event.text or not event.requests else " calls:"
        return Text("{:.80}{}{}", event.path or event.agent or "assistant", _reply_facts(event), end)
    if event.kind == STEP:
        return _step(event, width)
    if event.kind == ERROR:
        message = Text("{}" if width > 300 else "{:.300}", event.text or "")
        return Text("error in {:.80}: {}", event.path or "the run", message)
    if event.kind == INTERRUPT:
        return Text("interrupt in {:.80}{}: {}", event.path or "", _fate(event), said)
    if Note.PROMPT in event.notes:
        return Text("prompt of {:.80}: {!r:.100}", event.path or event.agent or "the model", event.text)
    if event.kind == RESUME:
        return Text("resumed with: {}", said)
    return Text("{}{}: {}", event.kind, Text(" (in {:.80})", event.path) if event.path else "", said)


def _fate(interrupt: Event) -> str:
    if interrupt.outcome != UNKNOWN:
        return ""
    return f", {NOTE_WORDS[Note.CLEARED]}" if Note.CLEARED in interrupt.notes else ", never answered"


def _reply_facts(reply: Event) -> Line:
    facts: list[Line] = []
    if reply.usage and (tokens := in_and_out(reply.usage.input, reply.usage.output)):
        facts.append(tokens)
    if reply.seconds is not None:
        facts.append(times.elapsed(reply.seconds))
    if reply.stop_reason and reply.stop_reason.lower() not in _USUAL_STOPS:
        facts.append(Text("stop_reason {:.40}", reply.stop_reason))
    return Text(" ({})", Joined(*facts, separator=", ")) if facts else ""


def _call(call: Event) -> Line:
    arguments = "?" if call.arguments is None else Text("{!r}", call.arguments)
    outcome = str(call.outcome)
    if call.outcome == UNANSWERED:
        outcome = NOTE_WORDS[Note.RUNNING] if Note.RUNNING in call.notes else Mark.NO_RESULT
    shared = ", shared" if Note.SHARED_STEP in call.notes else ""
    return Joined(
        Text("{:.80}({}) -> {}", call.name or "", arguments, outcome),
        f" (exit {call.exit_code})" if call.exit_code else None,
        None if call.result is None else Text(" {!r}", call.result),
        None if call.seconds is None else f" ({times.elapsed(call.seconds)}{shared})",
    )


def _step(step: Event, width: int) -> Line:
    name = step.path or step.name or ""
    if Note.RUNNING in step.notes:
        return Text("{:.80} began a moment ago, and has not finished yet", name)
    if step.outcome == UNANSWERED:
        return Text("{:.80} was due, and never finished", name)
    if Note.HANDED_OVER in step.notes:
        return Text("{:.80} left no record, and its caller went on, as after a handoff", name)
    took = f" ({times.elapsed(step.seconds)})" if (step.seconds or 0) >= 0.1 else ""
    if not step.writes:
        return Text("{:.80}{} ran", name, took)
    return Text("{:.80}{} wrote {}", name, took, Listed([Pair(*write) for write in step.writes.items()], 2 * width))
