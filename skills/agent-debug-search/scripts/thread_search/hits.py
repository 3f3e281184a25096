"""What is kept of the threads that were found: of the latest what is shown, and of the others their ids."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from _shared import times
from _shared.analysis.recoveries import final_replies
from _shared.display.notes import NOTE_WORDS
from _shared.display.report import Form
from _shared.display.showing import Display, Wording
from _shared.display.text import shell_word
from _shared.display.wording import Excerpt, Text
from _shared.events.records import STEP, TOOL, UNANSWERED, USER, Event, Status
from _shared.events.threads import Thread

from .matches import METADATA, Match

_MATCHES_SHOWN = 3  # and the first of each criterion
_WIDTH = 160
_TURNS_OF_A_SHORT_THREAD = 5


@dataclass(frozen=True)
class ShownKey:
    table: str
    column: str
    value: str
    field: str | None  # of the match's part


@dataclass(frozen=True)
class ShownMatch:
    time: datetime | None
    turn: int
    kind: str
    name: str | None
    part: str
    text: Excerpt
    reply: Excerpt | None  # after a call or the user's message: the one with which its turn ended
    key: ShownKey | None  # of a row, if that is here in the text's place


@dataclass(frozen=True)
class Hit:
    thread_id: str
    status: Status
    detail: str | None
    last_time: datetime | None
    turns: int
    metadata: Mapping[str, Any] | None
    match_count: int
    command: str
    matches: Sequence[ShownMatch]


class _Place(NamedTuple):
    """The greatest is listed first."""

    time: float  # of the last match
    number: int
    thread_id: str


class Hits:
    def __init__(self, form: Form, transcript_command: str) -> None:
        self.statuses: Counter[Status] = Counter()
        self._most_shown = form.most_rows(10)
        self._show_secrets = form.show_secrets
        self._transcript_command = transcript_command
        self._shown: list[tuple[_Place, Hit]] = []  # a heap
        self._others: list[_Place] = []

    def add(self, whole: Thread, selected: Thread, matches: Sequence[Match], time: float) -> None:
        place = _Place(time, len(self._shown) + len(self._others), whole.id)
        self.statuses[whole.status] += 1
        if len(self._shown) == self._most_shown:
            earliest, _ = self._shown[0]
            if place < earliest:
                self._others.append(place)
                return
            heapq.heappop(self._shown)
            self._others.append(earliest)
        hit = _hit(whole, selected, matches, self._transcript_command, self._show_secrets)
        heapq.heappush(self._shown, (place, hit))

    def shown(self) -> list[Hit]:
        return [hit for _, hit in sorted(self._shown, reverse=True)]

    def next_ids(self, count: int) -> list[str]:
        return [place.thread_id for place in heapq.nlargest(count, self._others)]


def _hit(whole: Thread, selected: Thread, matches: Sequence[Match], command: str, show_secrets: bool) -> Hit:
    command += f" --thread-id={shell_word(whole.id)}"
    if matches and whole.turn_count > _TURNS_OF_A_SHORT_THREAD:
        command += f" --turn {matches[0].event.turn}"
    shown = [match for number, match in enumerate(matches) if number < _MATCHES_SHOWN or match.is_first]
    replies = final_replies(whole) if shown else {}
    return Hit(
        thread_id=whole.id,
        status=whole.status,
        detail=whole.reason,
        last_time=times.from_epoch(whole.last_time),
        turns=whole.turn_count,
        metadata=next((event.metadata for event in reversed(selected.events) if event.metadata), None),
        match_count=len(matches),
        command=command,
        matches=[_shown(match, replies, show_secrets) for match in shown],
    )


def _shown(match: Match, replies: Mapping[int, Event], show_secrets: bool) -> ShownMatch:
    event = match.event
    reply = replies.get(event.seq) if event.kind in (TOOL, USER) else None
    place = match.place
    return ShownMatch(
        time=times.from_epoch(event.time),
        turn=event.turn,
        kind=event.kind,
        name=event.name if event.kind == TOOL else event.path,
        part=match.part,
        text=Excerpt.of(_MatchText(match), show_secrets),
        reply=Excerpt.of(Text("{!r:.160}", reply.text), show_secrets) if reply else None,
        key=ShownKey(place.key.table, place.key.column, place.key.value, place.field or None) if place else None,
    )


@dataclass(frozen=True, eq=False)
class _MatchText(Wording):
    match: Match

    def worded(self, display: Display) -> str:
        match = self.match
        event = match.event
        if event.kind == TOOL and match.part != METADATA:
            return self._call(display)
        if match.finder:
            return match.finder.context(match.value, display, _WIDTH)
        if event.kind == STEP and event.outcome == UNANSWERED:
            return f"{display.text(event.path or '', 80)} was due, and never finished"
        stop = f" [{NOTE_WORDS[event.bad_stop]}]" if event.bad_stop else ""
        return display.preview(match.value, _WIDTH) + stop

    def _call(self, display: Display) -> str:
        """Where the start of a value does not hold the text, what is around the text takes its place."""
        match = self.match
        call = match.event
        arguments = display.preview(call.arguments, _WIDTH)
        result = display.preview(call.result, _WIDTH)
        if match.finder and not match.finder.holds(f"{call.name} {arguments} {result}"):
            if match.part == "arguments":
                arguments = match.finder.context(match.value, display, _WIDTH)
            else:
                result = match.finder.context(match.value, display, _WIDTH)
        return f"({arguments}) -> {call.outcome}{'' if call.result is None else f' {result}'}"
