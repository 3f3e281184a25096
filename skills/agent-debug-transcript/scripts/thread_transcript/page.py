"""A transcript's data as a page."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from _shared import times
from _shared.app_log.raised_at import frame_text
from _shared.app_log.tracebacks import Frame
from _shared.display.pages import Html, bar_chart, page, tag
from _shared.display.text import counted, cut
from _shared.display.values import as_text
from _shared.events.records import ASSISTANT, ERROR, STEP, TOOL, USER, Status
from _shared.files.json_stream import parsed

from .lines import in_and_out

Event = Mapping[str, Any]
_ROWS = {"effects": "rows that it changed, or that hold its ids", "missing_rows": "rows that are missing"}
_LONGEST = 10_000  # characters of one value


def render(data: Mapping[str, Any]) -> str:
    """`data` is the masked JSON report."""
    events = data["events"]
    turns = [(turn, list(own)) for turn, own in itertools.groupby(events, key=lambda event: event["turn"])]
    status = tag("b", data["status"], kind="good" if data["status"] == Status.FINISHED else "bad")
    counts = f"; {counted(data['turns'], 'turn')}, {counted(data['event_count'], 'event')}"
    marks = [
        tag("a", f"turn {marked['turn']}: {', '.join(marked['marks'])}", href=f"#turn-{marked['turn']}", kind="tag bad")
        for marked in data["marks"][:60]
    ]
    body = [
        tag("p", "Ended: ", status, f" ({cut(data['detail'])})" if data["detail"] else None, counts),
        tag("p", "Marks:", marks or " none", " …" if len(data["marks"]) > len(marks) else None),
        *_context_chart(events),
        *_waterfall(events),
        *(_turn(turn, own) for turn, own in turns),
        tag("h2", "In the log, in a turn that is not known") if data["unplaced_log"] else None,
        *map(_log_line, data["unplaced_log"]),
    ]
    return page(f"Thread {cut(data['thread_id'], 200)}", data, filter(None, body))


def _context_chart(events: Sequence[Event]) -> Iterator[Html]:
    sizes = [(event["input_tokens"], event) for event in events if event["input_tokens"] is not None]
    if not sizes:
        yield tag("p", "Context size: not recorded", kind="dim")
        return
    bars = [(size, f"#{event['seq']}, turn {event['turn']}: {size:,} tokens") for size, event in sizes]
    caption = f"Context size: input tokens of each model call, at most {max(size for size, _ in sizes):,}"
    yield bar_chart(caption, bars, (f"first {sizes[0][0]:,}", f"last {sizes[-1][0]:,}"))


def _waterfall(events: Sequence[Event]) -> Iterator[Html]:
    """The time in which nothing ran is left out, so that an hour's wait does not flatten the rest."""
    timed = [event for event in events if event["seconds"] is not None and event["time"]]
    told = {(event["path"], event["time"]) for event in timed if event["kind"] != STEP}
    timed = [event for event in timed if event["kind"] != STEP or (event["path"], event["time"]) not in told]
    spans = []
    idle = 0.0
    end = 0.0
    for event in sorted(timed, key=_start_of):
        start = _start_of(event)
        idle += max(0, start - end)
        end = max(end, start + event["seconds"])
        spans.append((start - idle, event))
    if not spans:
        yield tag("p", "Waterfall: no durations are recorded", kind="dim")
        return
    whole = (end - idle) or 1
    lanes = [_lane(event, start / whole, event["seconds"] / whole) for start, event in spans]
    summary = tag("summary", f"Waterfall: {times.elapsed(end - idle)} of work, with the waits left out")
    yield tag("details", summary, lanes, open="open" if len(lanes) <= 30 else None)


def _start_of(event: Event) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()


def _lane(event: Event, start: float, share: float) -> Html:
    kind = "bar dim" if event["kind"] == STEP else "bar"
    if event["marks"]:
        kind = "bar bad"
    bar = tag("div", tag("div", kind=kind, style=f"margin-left:{start:.2%};width:{share:.2%}"))
    name = event["name"] if event["kind"] == TOOL else event["path"] or event["name"]
    label = tag("a", f"#{event['seq']} {cut(name or event['kind'], 80)}", href=f"#event-{event['seq']}")
    return tag("div", label, bar, tag("span", times.elapsed(event["seconds"]), kind="dim"), kind="lane")


def _turn(turn: int, events: Sequence[Event]) -> Html:
    first = events[0]
    about = [
        (first["time"] or "")[:19].replace("T", " "),
        *(f"{key}={cut(as_text(value), 80)}" for key, value in (first["metadata"] or {}).items()),
    ]
    heading = tag("h2", f"Turn {turn} ", tag("span", cut(" · ".join(filter(None, about)), 600), kind="dim"))
    return tag("section", heading, map(_event_and_log, events), id=f"turn-{turn}")


def _event_and_log(event: Event) -> list[Html]:
    raised_at = [tag("div", _origin(event["raised_at"]), kind="card")] if event["raised_at"] else []
    return [_event(event), *raised_at, *map(_log_line, event["log"])]


def _log_line(line: Mapping[str, Any]) -> Html:
    repeats = f"x{line['count']:,}" if line["count"] > 1 else None
    facts = ["log", (line["time"] or "")[11:19], line["logger"], repeats, line["location"]]
    level = tag("span", line["level"] or "ERROR", kind="tag warn" if line["level"] == "WARNING" else "tag bad")
    head = tag("span", " · ".join(filter(None, facts)), kind="dim")
    raised = _origin(line["raised"]) if line["raised"] else None
    return tag("div", head, level, tag("div", line["message"], kind="text"), raised, kind="card")


def _origin(origin: Mapping[str, Any]) -> Html:
    lines = []
    for raised in filter(None, (origin, origin["cause"])):
        lines.append(f"{'' if raised is origin else 'began as '}{raised['type']}: {raised['message']}")
        frames = {"raised at": raised["last_frame"], "from": raised["own_frame"]}
        lines += [f"  {word} {frame_text(Frame(**frame))}" for word, frame in frames.items() if frame]
    return tag("pre", cut("\n".join(lines), _LONGEST))


def _event(event: Event) -> Html:
    kind = event["kind"]
    depth = min((event["path"] or "").count("/"), 5)
    marks = [tag("span", mark, kind="tag bad") for mark in event["marks"]]
    if kind == STEP and not (event["text"] or marks):
        return tag("div", id=f"event-{event['seq']}")
    facts = [f"#{event['seq']}", _who(event), *_figures(event)]
    head = [tag("span", " · ".join(filter(None, facts)), kind="dim"), marks]
    place = {"id": f"event-{event['seq']}", "style": f"margin-left:{depth * 14}px" if depth else None}
    looks = f"card{' said' if kind == USER and not depth else ''}{' marked' if marks else ''}"
    if kind == TOOL:
        call = tag("code", f"{event['name']}({cut(as_text(event['arguments']), 100)}) ")
        parts = [_value("arguments", event["arguments"]), _value("result", event["result"])]
        parts += [_value(label, event[name]) for name, label in _ROWS.items() if event[name]]
        return tag("details", tag("summary", call, head), parts, kind=looks, open="open" if marks else None, **place)
    if kind == STEP:
        return tag("details", tag("summary", head), _value("wrote", event["text"]), kind=looks, **place)
    text = None
    if event["text"]:
        text = tag("div", cut(event["text"], _LONGEST), kind="text bad" if kind == ERROR else "text")
    return tag("div", head, text, kind=looks if text or marks else None, **place)


def _who(event: Event) -> str:
    if event["kind"] == TOOL:
        return ""
    if event["kind"] == ASSISTANT:
        return str(event["path"] or event["agent"] or ASSISTANT)
    return " in ".join(filter(None, (event["kind"], event["path"])))


def _figures(event: Event) -> Iterator[str]:
    if tokens := in_and_out(event["input_tokens"], event["output_tokens"]):
        yield tokens
    if event["seconds"] is not None:
        yield times.elapsed(event["seconds"])


def _value(label: str, value: Any) -> list[Html]:
    structure = parsed(value)
    text = json.dumps(structure, indent=1, ensure_ascii=False) if isinstance(structure, dict | list) else as_text(value)
    return [tag("div", label, kind="dim"), tag("pre", "none" if value is None else cut(text, _LONGEST))]
