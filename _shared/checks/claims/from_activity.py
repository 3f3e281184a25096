"""Claims in an agent's own record: writes that a call reported as done, and files in a final answer or a note."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from ...events.records import ASSISTANT, OK, TOOL, UNKNOWN, Event
from ...events.threads import Thread
from ...times import from_epoch, timestamp
from ..effects.names import without_server
from ..progress import Note
from .in_calls import checked_rule, claim_by_rule, claims_by_name
from .in_words import claims_in, note_of
from .records import Claim

_REMOVES = re.compile(r"\b(?:rm|mv|unlink)\s")
_MAY_HAVE_WORKED = (OK, UNKNOWN)
_SAME_OCCASION = timedelta(minutes=15)
_MOST_OTHER_PATHS = 3


class ThreadClaims(NamedTuple):
    by_calls: list[Claim]
    in_words: list[Claim]  # of its answers and notes
    without_rule: list[Event]  # the calls that worked and claim nothing


def claims_of(thread: Thread, rules: Mapping[str, Any]) -> ThreadClaims:
    by_calls: list[Claim] = []
    in_words: dict[tuple[str, int], list[Claim]] = {}  # of each note, and of the last reply of each turn
    other_calls = []
    turn_starts: dict[int, float | None] = {}
    for event in thread.events:
        began = turn_starts.setdefault(event.turn, event.time)
        if event.kind == ASSISTANT:
            in_words["answer", event.turn] = _said("" if event.requests else event.text, event, began)
        elif event.kind == TOOL and event.outcome in _MAY_HAVE_WORKED:
            if claims := _in_call(event, rules):
                by_calls += claims
            elif (note := _note_in(event, rules)) is not None:
                in_words["note", event.seq] = _said(note, event, began)
            else:
                other_calls.append(event)
                if command := _removal_in(event):
                    by_calls = _after_removal(by_calls, command)
                    in_words = {place: _after_removal(said, command) for place, said in in_words.items()}
    said = [claim for claims in in_words.values() for claim in claims]
    written = [claim.subject for claim in (*by_calls, *said) if claim.kind == "file" and claim.operation != "delete"]
    return ThreadClaims(
        [_with_others(claim, written) for claim in by_calls],
        [_with_others(claim, written) for claim in _after_calls(said, other_calls)],
        other_calls,
    )


class Claimed(NamedTuple):
    """What a `Collector` takes of one thread."""

    thread_id: str
    calls: int
    replies: int
    failed: list[str]  # tools
    without_rule: list[str]  # tools
    left_to_links: tuple[int, ...]  # the seq of each such call, unless its tool's rule is `false`
    by_calls: list[Claim]
    in_words: list[Claim]


def claimed_in(thread: Thread, rules: Mapping[str, Any]) -> Claimed:
    found = claims_of(thread, rules)
    return Claimed(
        thread_id=thread.id,
        calls=len(thread.tool_calls),
        replies=len(thread.model_calls),
        failed=[call.name or "" for call in thread.tool_calls if call.outcome not in _MAY_HAVE_WORKED],
        without_rule=[call.name or "" for call in found.without_rule],
        left_to_links=tuple(call.seq for call in found.without_rule if _rule_for(call.name or "", rules) is None),
        by_calls=found.by_calls,
        in_words=found.in_words,
    )


class Collector:
    """Of several claims on one file or row only the last is kept: it undid the others."""

    def __init__(self, rules: Mapping[str, Any]) -> None:
        self.rules = {tool: checked_rule(tool, rule) for tool, rule in rules.items()}
        self.calls = 0
        self.replies = 0
        self.failed: Counter[str] = Counter()  # by tool; with those declined or never answered
        self.without_rule: Counter[str] = Counter()  # by tool
        self.left_to_links: dict[str, tuple[int, ...]] = {}  # for every thread
        self._by_calls: dict[object, Claim] = {}
        self._in_words: list[Claim] = []

    def add(self, found: Claimed) -> None:
        self.left_to_links[found.thread_id] = found.left_to_links
        self.calls += found.calls
        self.replies += found.replies
        for tool in found.failed:
            self.failed[tool] += 1
        for tool in found.without_rule:
            self.without_rule[tool] += 1
        self._in_words += found.in_words
        for claim in found.by_calls:
            _keep_if_last(claim, self._by_calls)

    def tools_left_to_links(self) -> Counter[str]:
        return Counter(
            {tool: calls for tool, calls in self.without_rule.items() if _rule_for(tool, self.rules) is None}
        )

    def has_thread_of(self, note: Note) -> bool:
        return note.thread in self.left_to_links or note.run in self.left_to_links

    def claims(self, in_notes: Iterable[Claim] = ()) -> list[Claim]:
        """With those of a table of notes. A file is one claim, however many records name it."""
        kept = dict(self._by_calls)
        by_name: dict[str, list[Claim]] = defaultdict(list)
        for claim in kept.values():
            if claim.kind == "file":
                by_name[os.path.basename(claim.subject)].append(claim)
        for claim in sorted((*self._in_words, *in_notes), key=lambda claim: "/" not in claim.subject):
            namesakes = by_name[os.path.basename(claim.subject)]
            if not any(_explains(other, claim) for other in reversed(namesakes[-100:])):
                namesakes.append(claim)
                _keep_if_last(claim, kept)
        return list(kept.values())


def claims_in_notes(notes: Iterable[Note], table: str) -> Iterator[Claim]:
    """The notes are in order. Where a run's start is not among them, an older file may still be its work."""
    starts: dict[str, datetime] = {}
    for note in notes:
        run = note.thread or note.run
        began = note.time if note.ended else starts.get(note.run or note.thread or "")
        if run:
            starts.setdefault(note.run or run, note.time)
        words = f"{note.step.replace('_', ' ')}: {note.message}" if note.step and note.message else None
        for claim in claims_in(words or note.message or note.step or ""):
            yield replace(
                claim,
                time=note.ended or note.time,
                run=run,
                origin=f"a note in {table} at {timestamp(note.time)}",
                told_in="note",
                turn_began=began,
                may_be_old=claim.may_be_old or began is None,
            )


def _keep_if_last(claim: Claim, kept: dict[object, Claim]) -> None:
    identity: object = object()
    if claim.kind == "file" or claim.key:
        identity = (claim.subject.removeprefix("./"), repr(sorted(claim.key.items())))
    earlier = kept.get(identity)
    is_earlier = earlier and earlier.time and claim.time and earlier.time > claim.time
    says_less = earlier and claim.may_be_old and earlier.told_in == "call"
    if not (is_earlier or says_less):
        kept[identity] = claim


def _explains(other: Claim, said: Claim) -> bool:
    """An answer's `report.md` is the `/srv/out/report.md` that a call wrote, and a note's row is its call."""
    if not f"/{other.subject}".endswith(f"/{said.subject.removeprefix('./')}"):
        return False
    is_same_run = said.run is not None and said.run == other.run
    if other.time is None or said.time is None or (is_same_run and other.told_in == "call"):
        return is_same_run
    return abs(said.time - other.time) <= _SAME_OCCASION


def _rule_for(tool: str, rules: Mapping[str, Any]) -> Any:
    return rules.get(tool, rules.get(without_server(tool)))


def _in_call(call: Event, rules: Mapping[str, Any]) -> list[Claim]:
    tool = call.name or ""
    arguments = _arguments_of(call)
    rule = _rule_for(tool, rules)
    if rule is None:
        claims = list(claims_by_name(without_server(tool), arguments, call.result))
    else:
        claims = [claim_by_rule(rule, arguments)] if rule else []
    return [
        replace(claim, time=from_epoch(call.time), run=call.thread_id, origin=f"{tool} at {call.where}", told_in="call")
        for claim in claims
    ]


def _note_in(call: Event, rules: Mapping[str, Any]) -> str | None:
    """A tool whose rule is `false` claims nothing."""
    tool = call.name or ""
    return None if tool in rules else note_of(tool, _arguments_of(call))


def _said(words: str | None, event: Event, turn_began: float | None) -> list[Claim]:
    if not words:
        return []
    return [
        replace(
            claim,
            time=_end_of(event),
            run=event.thread_id,
            origin=f"{event.name if event.kind == TOOL else 'the final answer'} at {event.where}",
            told_in="note" if event.kind == TOOL else "answer",
            turn_began=from_epoch(turn_began),
        )
        for claim in claims_in(words)
    ]


def _after_calls(said: list[Claim], calls: Sequence[Event]) -> list[Claim]:
    """A tool that took the name, or gave it, may have put the file anywhere."""
    if not said:
        return said
    seen = "\n".join(f"{call.arguments!s:.2000} {call.result!s:.2000}" for call in calls)
    return [replace(claim, may_be_elsewhere=True) if claim.subject in seen else claim for claim in said]


def _with_others(claim: Claim, written: Sequence[str]) -> Claim:
    if claim.kind != "file":
        return claim
    others = (path for path in written if path != claim.subject)
    return replace(claim, written_with=tuple(itertools.islice(others, _MOST_OTHER_PATHS)))


def _removal_in(call: Event) -> str | None:
    """Its command, if that may remove a file."""
    arguments = _arguments_of(call)
    command = str(arguments.get("command") or arguments.get("cmd") or "")[:5000]
    return command if command and _REMOVES.search(command) else None


def _after_removal(claims: Iterable[Claim], command: str) -> list[Claim]:
    return [
        replace(claim, may_be_gone=True) if claim.kind == "file" and Path(claim.subject).name in command else claim
        for claim in claims
    ]


def _arguments_of(call: Event) -> dict[str, Any]:
    return call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}


def _end_of(event: Event) -> datetime | None:
    return None if event.time is None else from_epoch(event.time + (event.seconds or 0))
